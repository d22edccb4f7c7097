//! The pairs of an engine and a build of Python that a test runs on.

use perfx_tests::depth::Depth;
use perfx_tests::python::Python;

pub const ENGINES: [&str; 4] = ["watch", "hook", "usdt", "uprobe"];

/// Pairs each engine with each build that it is tested on. `PERFX_ENGINES` can name fewer engines.
pub fn builds() -> Vec<(&'static str, Python)> {
    builds_at(Depth::current())
}

pub fn builds_at(depth: Depth) -> Vec<(&'static str, Python)> {
    let chosen = ENGINES
        .into_iter()
        .filter(|engine| std::env::var("PERFX_ENGINES").map_or(true, |names| names.contains(engine)));
    chosen
        .flat_map(|engine| {
            Python::for_engine_at(engine, depth).into_iter().map(move |python| (engine, python))
        })
        .collect()
}

/// Returns one build for each mechanism of each engine. An engine can use different mechanisms on different
/// versions of Python.
pub fn each_mechanism() -> Vec<(&'static str, Python)> {
    if Depth::current() == Depth::Quick {
        return builds();
    }
    let some = [
        ("watch", 10),
        ("watch", 11),
        ("watch", 14),
        ("hook", 9),
        ("hook", 11),
        ("hook", 13),
        ("uprobe", 10),
    ];
    let usdt = Python::with_usdt().map(|python| ("usdt", python));
    some.into_iter().map(|(engine, minor)| (engine, Python::conda(minor))).chain(usdt).collect()
}

/// Returns one build for each rule by which the watch engine finds the start and end of a call.
pub fn one_build_per_watch_rule() -> Vec<Python> {
    Python::versions_at(Depth::current().min(Depth::Standard))
}
