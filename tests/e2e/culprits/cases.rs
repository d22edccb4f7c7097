//! What a result must say about a planted function.

use std::{fmt, fs};

use serde_json::Value;

use super::shop::{Peer, Shop};
use crate::findings::cases::{HOOK, run_cases};
use crate::findings::faults::{Culprit, assert_healthy, first_finding};
use crate::findings::service::{entry_point, group};
use crate::support::json::{contains_text, is_within, items, number};
use crate::support::schema::assert_fits_the_schema;

/// An estimated number of round trips may be off by this share.
const ESTIMATE_TOLERANCE: f64 = 0.25;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    NoFinding,
    /// There is no finding. Each call has this many round trips, though it waits far more often.
    Stream(u32),
    /// The calls may be slow, but they are not accused of a loop of queries.
    NoLoop,
    /// One line makes this many round trips in each call.
    Loop(Peer, u32),
    /// The same, but the count may be an estimate, as for a coroutine or a worker thread.
    EstimatedLoop(Peer, u32),
    SlowPeer(Peer),
    /// A thread holds up the call, in a function that has a planted line.
    Thread {
        code: &'static str,
        name: &'static str,
        function: &'static str,
    },
    /// The call waits for a process whose command has this text.
    Process(&'static str),
}

/// A function in tests/workloads/planted/culprits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Case {
    pub function: &'static str,
    /// The file that has the planted line. A healthy function has none.
    pub file: &'static str,
    pub orders: u32,
    pub expected: Expected,
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.function)
    }
}

impl Case {
    pub const fn fault(file: &'static str, function: &'static str, expected: Expected) -> Self {
        Self { function, file, orders: 5, expected }
    }

    pub const fn healthy(function: &'static str) -> Self {
        Self { function, file: "", orders: 20, expected: Expected::NoFinding }
    }

    pub fn check(self, shop: &mut Shop, engine: &str) {
        let result = shop.trace(engine, self.function, self.orders);
        assert_fits_the_schema(&result);
        match self.expected {
            Expected::NoFinding => assert_healthy(&result),
            Expected::Stream(round_trips) => {
                assert_healthy(&result);
                assert_eq!(
                    entry_point(&result)["metrics"]["round_trips"]["total"],
                    round_trips * self.orders
                );
            }
            Expected::NoLoop => {
                let is_loop = |finding: &Value| finding["code"] == "repeated_round_trips";
                assert!(!items(&result["findings"]).iter().any(is_loop), "a stream is accused of a loop");
            }
            Expected::Loop(peer, round_trips) => {
                let peer = shop.name_of(peer);
                let finding = self.finding_about(&result, "repeated_round_trips", &peer);
                assert_eq!(finding["round_trips"], f64::from(round_trips));
                self.assert_listed(&entry_point(&result)["explanation"]["peers"], &peer, round_trips);
                if engine == HOOK {
                    self.assert_listed(&group(&result, &shop.service.key)["peers"], &peer, round_trips);
                }
            }
            Expected::EstimatedLoop(peer, round_trips) => {
                let finding = self.finding_about(&result, "repeated_round_trips", &shop.name_of(peer));
                assert!(is_within(&finding["round_trips"], round_trips.into(), ESTIMATE_TOLERANCE));
            }
            Expected::SlowPeer(peer) => {
                self.finding_about(&result, "slow_peer", &shop.name_of(peer));
            }
            Expected::Thread { code, name, function } => {
                let finding = self.finding(&result);
                assert_eq!(finding["code"], code);
                assert_eq!(finding["holder"]["thread"], name);
                let holder = Culprit::marked(self.file, function);
                let place = items(&finding["holder"]["path"]).last().expect("the holder has no path");
                assert!(holder.is_in_function_of(place), "expected {holder:?}");
                assert!(holder.is_named_in(&finding["summary"]), "the summary does not name {holder:?}");
            }
            Expected::Process(command) => {
                let finding = self.finding(&result);
                assert_eq!(finding["code"], "slow_worker");
                let holder = &finding["holder"];
                assert!(contains_text(&holder["command"], command), "expected {command}");
                let pids = fs::read_to_string(shop.service.home.path().join("pids")).unwrap();
                assert!(pids.lines().any(|pid| pid.parse() == Ok(number(&holder["pid"]))), "expected {pids}");
            }
        }
    }

    /// Returns the first finding, which must blame the planted line.
    fn finding(self, result: &Value) -> &Value {
        let finding = first_finding(result);
        Culprit::marked(self.file, self.function).assert_blamed_by(finding);
        finding
    }

    fn finding_about<'a>(self, result: &'a Value, code: &str, peer: &str) -> &'a Value {
        let finding = self.finding(result);
        assert_eq!(finding["code"], code);
        assert_eq!(finding["peer"], peer);
        assert!(contains_text(&finding["summary"], peer), "the summary does not name {peer}");
        finding
    }

    /// Checks that a list of peers has all the round trips of the loop. It knows only lines of Python.
    fn assert_listed(self, peers: &Value, peer: &str, round_trips: u32) {
        let culprit = Culprit::marked(self.file, self.function);
        let is_template = culprit.function.is_none();
        let is_the_loop = |row: &&Value| row["peer"] == peer && (is_template || culprit.is_at(row));
        let listed: u64 =
            items(peers).iter().filter(is_the_loop).map(|row| row["round_trips"].as_u64().unwrap()).sum();
        assert_eq!(listed, u64::from(round_trips * self.orders), "{peers:#}");
    }
}

/// Checks each case under each engine in a heavy run, and otherwise the `usual` ones.
pub fn check_cases(shop: &mut Shop, cases: &[Case], usual: &[(Case, &'static str)]) {
    run_cases(&shop.service.name.clone(), cases, usual, |case, engine| case.check(shop, engine));
}
