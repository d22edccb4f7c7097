//! A wait for a lock, for the GIL or for another process names who held the call up.

use super::cases::Expected::{Process, Thread};
use super::cases::{Case, check_cases};
use super::shop::{FLASK, Shop};
use crate::findings::cases::{HOOK, WATCH};

const FILE: &str = "culprits/holders.py";

#[test]
fn the_holder_of_a_lock_is_named() {
    let holder = Thread { code: "lock_holder", name: "refresher", function: "refresh_catalog" };
    let long = Case::fault(FILE, "read_in_long_refresh", holder);
    let short = Case::healthy("read_in_short_refresh");
    let usual = [(long, WATCH), (long, HOOK), (short, WATCH)];
    check_cases(&mut Shop::start(FLASK, "holders", ""), &[long, short], &usual);
}

#[test]
fn the_thread_that_hogs_the_gil_is_named() {
    let holder = Thread { code: "gil_holder", name: "indexer", function: "build_index" };
    let hogged = Case { orders: 4, ..Case::fault(FILE, "poll_beside_indexer", holder) };
    let alone = Case::healthy("poll_alone");
    let usual = [(hogged, WATCH), (hogged, HOOK), (alone, WATCH)];
    check_cases(&mut Shop::start(FLASK, "holders", ""), &[hogged, alone], &usual);
}

#[test]
fn a_slow_child_and_a_pools_worker_are_named() {
    let child = Case::fault(FILE, "run_slow_child", Process("sleep"));
    let worker = Case::fault(FILE, "submit_slow_job", Process("python"));
    let cases = [child, worker, Case::healthy("run_quick_child"), Case::healthy("submit_quick_job")];
    check_cases(&mut Shop::start(FLASK, "holders", ""), &cases, &[(child, HOOK), (worker, WATCH)]);
}
