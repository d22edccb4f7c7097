//! The faults in tests/workloads/planted, and what a result must say about each.

use std::time::Duration;
use std::{fmt, fs};

use perfx_tests::workload;
use serde_json::{Value, json};

use crate::support::json::{contains_text, items};

/// A call counts as hung after a second, so there is no event to wait for.
pub const UNTIL_HUNG: Duration = Duration::from_millis(1300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Healthy,
    SlowRoute,
    SlowTail,
    HungCall,
    HotHelper,
    /// The event loop stalls twice, for 300 ms.
    BlockedLoop,
    /// The event loop stalls five times, for 90 ms.
    ShortStalls,
}

impl Fault {
    /// The faults of a program without an event loop.
    pub const BLOCKING: &[Self] = Self::ALL.split_at(5).0;
    pub const ALL: &[Self] = &[
        Self::Healthy,
        Self::SlowRoute,
        Self::SlowTail,
        Self::HungCall,
        Self::HotHelper,
        Self::BlockedLoop,
        Self::ShortStalls,
    ];

    /// Returns the fault's name in the workloads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "none",
            Self::SlowRoute => "slow_route",
            Self::SlowTail => "slow_tail",
            Self::HungCall => "hung_call",
            Self::HotHelper => "hot_helper",
            Self::BlockedLoop => "blocked_loop",
            Self::ShortStalls => "short_stalls",
        }
    }

    /// Returns the code of the finding that the fault must cause in a service.
    pub fn code(self) -> Option<&'static str> {
        match self {
            Self::Healthy => None,
            Self::SlowRoute | Self::SlowTail => Some("slow_group"),
            Self::HungCall => Some("hung_call"),
            Self::HotHelper => Some("bottleneck"),
            Self::BlockedLoop | Self::ShortStalls => Some("loop_stall"),
        }
    }

    /// Returns whether the fault shows in the times of the calls that have ended.
    pub fn slows_a_group(self) -> bool {
        matches!(self, Self::SlowRoute | Self::SlowTail | Self::HotHelper)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// The two forms of the view that calls a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Blocking,
    Async,
}

impl View {
    pub fn function(self) -> &'static str {
        if self == Self::Async { "await_order" } else { "show_order" }
    }

    pub fn faults(self) -> &'static [Fault] {
        if self == Self::Async { Fault::ALL } else { Fault::BLOCKING }
    }
}

/// A line that a comment marks as planted.
#[derive(Debug)]
pub struct Culprit {
    /// The file's path in tests/workloads/planted.
    file: &'static str,
    line: usize,
    /// A line of a template is in no function.
    pub function: Option<String>,
}

impl Culprit {
    pub fn of(fault: Fault, view: View) -> Self {
        let form = if view == View::Async { "awaited " } else { "" };
        Self::marked("faults.py", &format!("{form}{}", fault.name()))
    }

    pub fn marked(file: &'static str, marker: &str) -> Self {
        let source = fs::read_to_string(workload::folder().join("planted").join(file)).unwrap();
        let (before, _) = source.split_once(&format!("# planted: {marker}")).unwrap();
        let function = before.rsplit_once("def ").map(|(_, rest)| rest.split('(').next().unwrap().to_owned());
        Self { file, line: before.lines().count(), function }
    }

    pub fn is_at(&self, place: &Value) -> bool {
        contains_text(&place["file"], self.file) && place["line"] == self.line
    }

    pub fn is_in_function_of(&self, place: &Value) -> bool {
        let is_named = |function: &String| is_function(&place["function"], function);
        contains_text(&place["file"], self.file) && self.function.as_ref().is_none_or(is_named)
    }

    pub fn is_named_in(&self, summary: &Value) -> bool {
        let place = format!("{}:{}", self.file.rsplit('/').next().unwrap(), self.line);
        let has_function = self.function.as_ref().is_some_and(|function| contains_text(summary, function));
        has_function || contains_text(summary, &place)
    }

    /// Checks that a finding blames this line.
    pub fn assert_blamed_by(&self, finding: &Value) {
        self.assert_function_blamed_by(finding);
        assert!(items(&finding["path"]).last().is_some_and(|place| self.is_at(place)), "expected {self:?}");
    }

    /// Checks that a finding blames any line of this function, by a path that has only the user's lines.
    fn assert_function_blamed_by(&self, finding: &Value) {
        assert!(self.is_named_in(&finding["summary"]), "the summary does not name {self:?}");
        let path = items(&finding["path"]);
        assert!(path.last().is_some_and(|place| self.is_in_function_of(place)), "expected {self:?}");
        let is_own = |place: &Value| contains_text(&place["file"], "planted/");
        assert!(path.iter().all(is_own), "the path has a library's line");
    }
}

/// Returns whether a name, which may be qualified, is that of `function`.
pub fn is_function(name: &Value, function: &str) -> bool {
    name.as_str().is_some_and(|name| name.rsplit(['.', ':']).next() == Some(function))
}

/// Prints the parts of a result that explain a failure. The test runner shows them only if the test fails.
pub fn print_outline(result: &Value) {
    println!("findings: {:#}", result["findings"]);
    for function in items(&result["functions"]) {
        println!("{}: {} calls, open: {}", function["name"], function["calls"], function["open_calls"]);
        for group in function["groups"].as_array().into_iter().flatten().take(10) {
            let median = &group["wall_ns"]["median"];
            println!("  {}: {} calls, {} errors, {median} ns", group["key"], group["calls"], group["errors"]);
        }
    }
    println!("warnings: {}\nlost: {}", result["warnings"], result["lost"]);
}

pub fn first_finding(result: &Value) -> &Value {
    items(&result["findings"]).first().expect("there is no finding")
}

pub fn assert_healthy(result: &Value) {
    assert_eq!(result["findings"], json!([]), "a healthy program is accused");
}

/// Checks that the first finding leads through the view to the fault, or that there is none without a fault.
pub fn assert_names_the_fault(result: &Value, fault: Fault, view: View) {
    if fault == Fault::Healthy {
        return assert_healthy(result);
    }
    let finding = first_finding(result);
    let culprit = Culprit::of(fault, view);
    if fault == Fault::HotHelper {
        culprit.assert_function_blamed_by(finding);
    } else {
        culprit.assert_blamed_by(finding);
    }
    let has_view =
        items(&finding["path"]).iter().any(|place| is_function(&place["function"], view.function()));
    assert!(has_view, "the path lacks the view");
    if fault == Fault::HungCall {
        let open_calls =
            items(&result["functions"]).iter().flat_map(|function| items(&function["open_calls"]));
        let mut places = open_calls.filter_map(|call| call["stack"].as_array()).flatten();
        assert!(places.any(|place| culprit.is_at(place)), "no open call's stack has {culprit:?}");
    }
}
