//! Seeded random programs log their own calls, and every engine must count the same.
//!
//! `workloads/random_source.py` writes the programs. `cargo xtask random` runs thousands of them.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use perfx_tests::python::Python;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::builds::{ENGINES, builds};
use crate::support::json::losses;

/// The number of programs that share one process and its traces in the default run.
const SMALL_BATCH: u64 = 12;
/// The number of programs that share one process in a run of `cargo xtask random`.
const LARGE_BATCH: u64 = 50;

const ORDINARY: [&str; 9] = [
    "plain",
    "varied",
    "enclose.inner",
    "Made.__init__",
    "Doomed.__del__",
    "Thing.__exit__",
    "Thing.__getattr__",
    "Thing.__getitem__",
    "Thing.size",
];
/// An exception that these functions raise always reaches Python code. An exception from any other function
/// may be discarded by C code, as in a destructor or at the top of a thread, and before 3.11 the watch engine
/// may then miss the call's end.
const ALWAYS_RAISE_INTO_PYTHON: [&str; 2] = ["Thing.__exit__", "Thing.__getitem__"];
const COROUTINES: [&str; 2] = ["task", "plan.nested"];
const GENERATORS: [&str; 3] = ["guarded", "bare", "stream"];

/// The programs for a range of seeds, which run in one process under one engine.
struct Batch {
    engine: &'static str,
    python: Python,
    seeds: Range<u64>,
}

/// What the programs logged during one trace, and what perfx reported for it.
#[derive(Clone)]
struct Trace {
    functions: Vec<&'static str>,
    truths: Vec<Value>,
    /// For each seed and function, how many calls perfx saw return and how many it saw raise.
    found: BTreeMap<(u64, String), [u64; 2]>,
    result: Value,
}

impl Batch {
    /// Lists every function that docs/reference/engines.md says the engine can trace, in groups that each fit
    /// in one trace.
    fn groups(&self) -> Vec<Vec<&'static str>> {
        let mut ordinary = ORDINARY;
        fastrand::Rng::with_seed(self.seeds.start).shuffle(&mut ordinary);
        let in_groups = |names: &[&'static str], size| names.chunks(size).map(<[_]>::to_vec).collect();
        match (self.engine, self.python.minor) {
            ("watch", ..11) => in_groups(&ordinary, 3),
            ("watch", 11) => [in_groups(&ordinary, 2), in_groups(&COROUTINES, 1)].concat(),
            ("watch", _) => [in_groups(&ordinary[1..], 4), vec![vec![COROUTINES[0], ordinary[0]]]].concat(),
            _ => vec![[&ordinary[..], &COROUTINES, &GENERATORS].concat()],
        }
    }

    fn trace(&self) -> Vec<Trace> {
        let mut workload = Workload::start(&self.python, "random_source random_runtime");
        let seeds = format!("range({}, {})", self.seeds.start, self.seeds.end);
        workload.ask(&format!("random_runtime.load(random_source.write({seeds}))"));
        let trace = |functions: Vec<&'static str>| {
            let log = NamedTempFile::new().unwrap();
            let selectors = functions.join(" --func program.");
            let arguments = format!(
                "--func program.{selectors} --engine {} --no-save --calls {}",
                self.engine,
                log.path().display()
            );
            let tracer = Tracer::attach(workload.pid, &arguments);
            let truths = workload.ask(&format!("list(map(random_runtime.run, {seeds}))"));
            let truths = truths.as_array().unwrap().clone();
            let result = tracer.stop().json();
            let found = count_calls(&fs::read_to_string(log.path()).unwrap(), &truths);
            Trace { functions, truths, found, result }
        };
        self.groups().into_iter().map(trace).collect()
    }

    /// Returns the kind of loss that docs/internals/watch.md states for this build, and how many of the calls
    /// in `truth` may be lost that way, as `[returned, raised]`.
    fn allowed_loss(&self, function: &str, truth: &Value) -> (&'static str, [u64; 2]) {
        match (self.engine, self.python.minor) {
            ("watch", ..11) => {
                let may_be_swallowed = !ALWAYS_RAISE_INTO_PYTHON.contains(&function);
                ("end_not_seen", [count(truth, "kept"), count(truth, "raised") * u64::from(may_be_swallowed)])
            }
            ("watch", 15..) if self.python.jit && COROUTINES.contains(&function) => {
                ("start_not_seen", outcomes(truth))
            }
            _ => ("", [0, 0]),
        }
    }

    fn mismatches(&self, trace: &Trace) -> Vec<String> {
        let mut mismatches = Vec::new();
        let mut missing = BTreeMap::new();
        for &function in &trace.functions {
            let mut total = [0, 0];
            for program in &trace.truths {
                let seed = count(program, "seed");
                let truth = &program["counts"][function];
                let found = trace.found.get(&(seed, function.to_owned())).copied().unwrap_or_default();
                let expected = outcomes(truth);
                let (loss, allowed) = self.allowed_loss(function, truth);
                for outcome in 0..2 {
                    total[outcome] += found[outcome];
                    *missing.entry(loss).or_default() += expected[outcome].saturating_sub(found[outcome]);
                }
                let is_allowed = |at: usize| (expected[at] - allowed[at]..=expected[at]).contains(&found[at]);
                if !(is_allowed(0) && is_allowed(1)) {
                    let problem = format!("{function} returned and raised {expected:?} times, not {found:?}");
                    mismatches.push(self.describe(&(seed..seed + 1), &problem));
                }
            }
            let mut functions = trace.result["functions"].as_array().unwrap().iter();
            let summary = functions.find(|one| short(&one["name"]) == function).unwrap();
            let summary = json!(["calls", "errors", "open_call_count", "coverage"].map(|key| &summary[key]));
            if summary != json!([total[0] + total[1], total[1], 0, 1.0]) {
                let problem = format!(
                    "{function} has {summary} calls, errors, open calls and coverage; its log {total:?}"
                );
                mismatches.push(self.describe(&self.seeds, &problem));
            }
        }
        missing.retain(|loss, count: &mut u64| !loss.is_empty() && *count != 0);
        let missing: Vec<_> = missing.iter().map(|(loss, count)| format!("{loss}={count}")).collect();
        if losses(&trace.result) != missing {
            let problem = format!("{:?} lost {:?}, not {missing:?}", trace.functions, losses(&trace.result));
            mismatches.push(self.describe(&self.seeds, &problem));
        }
        mismatches
    }

    fn describe(&self, seeds: &Range<u64>, problem: &str) -> String {
        let engine = self.engine;
        let build = &self.python.label;
        let seed = seeds.start;
        let programs = seeds.end - seeds.start;
        let which = if programs == 1 { format!("seed {seed}") } else { format!("seeds {seeds:?}") };
        format!(
            "{which}, {engine} on {build}: {problem}\n    \
             cargo xtask random {programs} --seed {seed} --engine {engine} --build '{build}'"
        )
    }
}

fn count(object: &Value, key: &str) -> u64 {
    object[key].as_u64().unwrap_or(0)
}

fn outcomes(truth: &Value) -> [u64; 2] {
    [count(truth, "returned"), count(truth, "raised")]
}

fn short(name: &Value) -> String {
    name.as_str().unwrap().replace("program.", "").replace(".<locals>", "")
}

/// Counts the lines of a `--calls` file. Each call belongs to the last program that began before it.
fn count_calls(log: &str, truths: &[Value]) -> BTreeMap<(u64, String), [u64; 2]> {
    let mut found = BTreeMap::<_, [u64; 2]>::new();
    for line in log.lines() {
        let call: Value = serde_json::from_str(line).unwrap();
        let begun = truths.partition_point(|truth| truth["began"].as_str() <= call["started_at"].as_str());
        let key = (count(&truths[begun.saturating_sub(1)], "seed"), short(&call["function"]));
        found.entry(key).or_default()[usize::from(call["error"] == true)] += 1;
    }
    found
}

/// Plans the batches. With a `request` from `cargo xtask random`, each engine runs every program, and the
/// engine's builds take the batches in turn. Without a request, each build runs a few programs.
fn batches(request: &Value) -> Vec<Batch> {
    let is_wanted = |key: &str, name: &str| request[key].as_str().is_none_or(|wanted| wanted == name);
    let mut builds = builds();
    builds.retain(|(engine, python)| is_wanted("engine", engine) && is_wanted("build", &python.label));
    // The JIT of 3.13 hangs in a few programs, traced or not, so a request gets that build only by naming it.
    // One such program is seed 11966, in the batch that starts at 11950.
    let takes_any_build = !request.is_null() && request["build"].is_null();
    builds.retain(|(_, python)| !(takes_any_build && python.jit && python.minor == 13));
    let of_engine = |engine: &'static str| {
        let pythons: Vec<_> = builds.iter().filter(|build| build.0 == engine).map(|build| &build.1).collect();
        let (size, programs) = match request["programs"].as_u64() {
            Some(programs) => (LARGE_BATCH, programs),
            None => (SMALL_BATCH, SMALL_BATCH * pythons.len() as u64),
        };
        let first = count(request, "seed");
        let end = count(request, "seed") + programs;
        let turns = (first..end).step_by(size as usize).zip(pythons.into_iter().cycle());
        turns.map(move |(seed, python)| Batch {
            engine,
            python: python.clone(),
            seeds: seed..end.min(seed + size),
        })
    };
    ENGINES.into_iter().flat_map(of_engine).collect()
}

#[test]
fn every_engine_matches_what_random_programs_log() {
    let request =
        std::env::var("PERFX_RANDOM").map_or(Value::Null, |text| serde_json::from_str(&text).unwrap());
    let batches = batches(&request);
    assert!(!batches.is_empty(), "no engine is tested on such a build: {request}");
    let check = |batch: &Batch| {
        // If the workload or perfx dies, the thread's name in the panic message says which batch it was.
        let named = std::thread::Builder::new().name(batch.describe(&batch.seeds, "no result"));
        let traces = std::thread::scope(|scope| named.spawn_scoped(scope, || batch.trace()).unwrap().join());
        let Ok(traces) = traces else { return (1, 0, 0) };
        let mismatches: Vec<_> = traces.iter().flat_map(|trace| batch.mismatches(trace)).collect();
        for mismatch in &mismatches {
            eprintln!("{mismatch}");
        }
        let runs = traces.iter().map(|trace| trace.truths.len()).sum();
        (mismatches.len(), runs, traces.iter().flat_map(|trace| trace.found.values().flatten()).sum::<u64>())
    };
    // Most of a trace is spent waiting, so two batches run at once.
    let every_other = |first: usize| batches.iter().skip(first).step_by(2).map(check).collect::<Vec<_>>();
    let checked = std::thread::scope(|scope| {
        let other_half = scope.spawn(|| every_other(1));
        [every_other(0), other_half.join().unwrap()].concat()
    });
    let (mismatches, runs, calls) =
        checked.iter().fold((0, 0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1, sum.2 + one.2));
    eprintln!("{runs} runs of a program, {calls} traced calls, {mismatches} mismatches");
    assert_eq!(mismatches, 0);
}

#[test]
fn a_truth_that_is_off_by_one_is_a_mismatch() {
    for (engine, minor) in [("hook", 12), ("watch", 10)] {
        let batch = Batch { engine, python: Python::conda(minor), seeds: 0..SMALL_BATCH };
        let trace = batch.trace().remove(0);
        assert_eq!(batch.mismatches(&trace), [""; 0]);
        for (returned, raised) in [(1, 0), (0, 1), (-1, 0), (-1, 1)] {
            let mut wrong = trace.clone();
            let function = trace.functions[0];
            let mut truths = wrong.truths.iter_mut().map(|program| &mut program["counts"][function]);
            let truth = truths.find(|truth| count(truth, "returned") > count(truth, "kept")).unwrap();
            for (outcome, error) in [("returned", returned), ("raised", raised)] {
                truth[outcome] = count(truth, outcome).checked_add_signed(error).into();
            }
            assert!(!batch.mismatches(&wrong).is_empty(), "{engine}: off by {returned} and {raised}");
        }
    }
}
