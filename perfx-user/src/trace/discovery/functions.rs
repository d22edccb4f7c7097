//! Chooses the user's own heaviest functions, for a program that has no known entry point.
//!
//! A function that is in nearly every sample of its thread is *lasting*. The deepest of those holds all the
//! thread's work, and may be one long call or many short ones. The outermost functions inside it have been
//! seen to end, and are less likely than deeper ones to be too small and too frequent to time.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use perfx_results::model::breakdown::Place;
use perfx_results::model::origin::{is_console_script, package_of};

use super::samples::{Frame, ProcessSamples, Stack, ThreadSamples};
use crate::cpython::frameworks::{is_launcher, is_main_loop};
use crate::trace::pipeline::symbolize::Origin;

/// A function is lasting if it is in at least this share of its thread's samples.
const LASTING_SHARE: f64 = 0.9;
/// A thread that uses this share of a CPU is busy, even if its stack never changes.
const BUSY_SHARE: f64 = 0.05;
/// A function that was seen to end is left out if the heaviest such function has this many times its samples, or
/// the busiest thread was on a CPU for that many.
const MAX_WEIGHT_RATIO: usize = 30;

/// Tells the user's code in one process from that of libraries.
pub struct OwnCode<'a> {
    /// The top-level package that the script runs, if the program is itself installed as a package.
    package: Option<&'a str>,
}

impl<'a> OwnCode<'a> {
    pub fn of(process: &'a ProcessSamples) -> Self {
        Self { package: process.main_stacks().find_map(installed_package) }
    }

    pub fn contains(&self, frame: &Frame) -> bool {
        frame.origin == Origin::Application
            || self.package.is_some() && package_of(&frame.function.file) == self.package
    }
}

/// Returns the package that a main thread's script runs, if the script is installed too: as a package's
/// `__main__`, or as a command that an installer has written.
fn installed_package(stack: &Stack) -> Option<&str> {
    let script = stack.iter().find(|frame| frame.origin != Origin::StandardLibrary)?;
    if script.origin != Origin::Package
        && !is_console_script(&script.function.file, &script.function.function)
    {
        return None;
    }
    // A package that the user's own function has called is a library, whatever started the program.
    let is_own_function = |frame: &Frame| frame.origin == Origin::Application && !is_module(frame);
    let outer = stack.iter().take_while(|frame| !is_own_function(frame));
    outer.filter_map(|frame| package_of(&frame.function.file)).find(|package| !is_launcher(package))
}

fn is_module(frame: &Frame) -> bool {
    &*frame.function.function == "<module>"
}

/// Returns the functions that are worth tracing, the most important first. `has_selector` says whether a
/// function can be named at all.
///
/// The threads that are at work decide. Only if they run none of the user's functions do the others count,
/// since one of those may be in a single long wait.
pub fn choose(processes: &[ProcessSamples], has_selector: impl Fn(&Place) -> bool) -> Vec<&Place> {
    for wants_active in [true, false] {
        for counts_package in [false, true] {
            let mut ranking = Ranking::default();
            for process in processes {
                let own_code = OwnCode::of(process);
                let is_candidate = |frame: &Frame| {
                    (frame.origin == Origin::Application || counts_package && own_code.contains(frame))
                        && has_selector(&frame.function)
                };
                for thread in process.threads.iter().filter(|thread| is_active(thread) == wants_active) {
                    ranking.add_thread(thread, is_candidate);
                }
            }
            let ranked = ranking.into_list();
            if !ranked.is_empty() {
                return ranked;
            }
        }
    }
    Vec::new()
}

fn is_active(thread: &ThreadSamples) -> bool {
    thread.cpu_share >= BUSY_SHARE || thread.stacks.windows(2).any(|pair| pair[0] != pair[1])
}

/// The deepest lasting function of one thread.
struct Lasting<'a> {
    function: &'a Place,
    caller: Option<&'a Place>,
    thread: &'a ThreadSamples,
}

#[derive(Default)]
struct Ranking<'a> {
    lasting: Vec<Lasting<'a>>,
    /// For each function that was seen to end, the samples in which it was the outermost such function.
    ending: HashMap<&'a Place, usize>,
}

impl<'a> Ranking<'a> {
    fn add_thread(&mut self, thread: &'a ThreadSamples, is_candidate: impl Fn(&Frame) -> bool) {
        let lasting = lasting_functions(thread);
        let is_lasting = |frame: &Frame| lasting.contains(&frame.function);
        let is_loop = |frame: &Frame| is_main_loop(&frame.function.file, &frame.function.function);

        // The lasting functions outside a main loop only run that loop.
        let lasting_chain = |stack: &'a Stack| -> Vec<&'a Place> {
            let start = stack.iter().rposition(|frame| is_lasting(frame) && is_loop(frame)).unwrap_or(0);
            let mut seen = HashSet::new();
            let chain = stack[start..].iter().filter(|frame| is_lasting(frame) && is_candidate(frame));
            chain.map(|frame| &frame.function).filter(|&function| seen.insert(function)).collect()
        };
        let mut chain = thread.stacks.iter().map(lasting_chain).max_by_key(Vec::len).unwrap_or_default();
        if let Some(function) = chain.pop() {
            self.lasting.push(Lasting { function, caller: chain.pop(), thread });
        }

        for stack in &thread.stacks {
            let mut ending =
                (0..stack.len()).filter(|&depth| !is_lasting(&stack[depth]) && is_candidate(&stack[depth]));
            let Some(mut depth) = ending.next() else { continue };
            // A coroutine that an event loop runs as a task leaves the stack at each `await`, and may never
            // end. What it calls is a better choice.
            if stack[..depth].last().is_some_and(is_loop) {
                depth = ending.next().unwrap_or(depth);
            }
            *self.ending.entry(&stack[depth].function).or_default() += 1;
        }
    }

    fn into_list(mut self) -> Vec<&'a Place> {
        self.lasting.sort_by(|one, other| other.thread.cpu_share.total_cmp(&one.thread.cpu_share));
        let mut ending: Vec<(&Place, usize)> = self.ending.into_iter().collect();
        ending.sort_by_key(|&(function, samples)| (Reverse(samples), &function.file, function.line));
        let busy_samples = self
            .lasting
            .first()
            .map_or(0.0, |first| first.thread.cpu_share * first.thread.stacks.len() as f64);
        let most_samples = ending.first().map_or(0, |&(_, samples)| samples).max(busy_samples as usize);
        ending.retain(|&(_, samples)| samples * MAX_WEIGHT_RATIO >= most_samples);

        let first = self.lasting.first();
        let mut list: Vec<&Place> = Vec::new();
        list.extend(first.map(|first| first.function));
        list.extend(ending.into_iter().map(|(function, _)| function));
        list.extend(self.lasting.iter().map(|lasting| lasting.function));
        list.extend(first.and_then(|first| first.caller));
        let mut seen = HashSet::new();
        list.retain(|&function| seen.insert(function));
        list
    }
}

fn lasting_functions(thread: &ThreadSamples) -> HashSet<&Place> {
    let mut samples: HashMap<&Place, usize> = HashMap::new();
    for stack in &thread.stacks {
        let functions: HashSet<&Place> = stack.iter().map(|frame| &frame.function).collect();
        for function in functions {
            *samples.entry(function).or_default() += 1;
        }
    }
    let least = LASTING_SHARE * thread.stacks.len() as f64;
    samples.into_iter().filter(|&(_, count)| count as f64 >= least).map(|(function, _)| function).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(stacks: &[(usize, &str)]) -> ThreadSamples {
        ThreadSamples::parse(true, 1.0, stacks)
    }

    fn still(stack: &str) -> ThreadSamples {
        ThreadSamples::parse(false, 0.0, &[(100, stack)])
    }

    fn chosen(threads: Vec<ThreadSamples>) -> Vec<String> {
        let processes = [ProcessSamples { threads, ..ProcessSamples::default() }];
        let functions = choose(&processes, |place| !place.function.contains('<'));
        functions.iter().map(|place| place.function.to_string()).collect()
    }

    #[test]
    fn the_deepest_lasting_function_comes_first_then_those_that_end_and_then_its_caller() {
        let thread = busy(&[
            (25, "/a.py:<module> /a.py:main /a.py:step /a.py:load @pandas/io.py:read_csv"),
            (40, "/a.py:<module> /a.py:main /a.py:step /a.py:train /a.py:tiny"),
            (30, "/a.py:<module> /a.py:main /a.py:step /a.py:train"),
            (1, "/a.py:<module> /a.py:main /a.py:step /a.py:rare"),
            (4, "/a.py:<module> /a.py:main"),
        ]);
        assert_eq!(chosen(vec![thread, still("/a.py:heartbeat")]), ["step", "train", "load", "main"]);
    }

    #[test]
    fn a_program_in_one_long_wait_gets_the_function_that_waits() {
        let waiting = still("/a.py:<module> /a.py:main /a.py:fetch %socket.py:readinto");
        assert_eq!(chosen(vec![waiting]), ["fetch", "main"]);
    }

    #[test]
    fn a_main_that_only_runs_a_loop_is_never_chosen() {
        let idle = "/a.py:main %asyncio/runners.py:run %asyncio/base_events.py:run_forever";
        assert_eq!(chosen(vec![still(idle)]), [""; 0]);
        let in_task = format!("{idle} %asyncio/events.py:Handle._run /a.py:consume /a.py:handle");
        assert_eq!(chosen(vec![busy(&[(70, idle), (30, &in_task)])]), ["handle"]);
        let in_worker = "/a.py:main %multiprocessing/process.py:_bootstrap %multiprocessing/pool.py:worker";
        assert_eq!(chosen(vec![busy(&[(50, in_worker), (50, &format!("{in_worker} /a.py:job"))])]), ["job"]);
    }

    #[test]
    fn module_code_and_the_libraries_that_it_calls_give_no_choice() {
        let thread =
            busy(&[(50, "/a.py:<module> @pandas/io.py:read_csv"), (50, "/a.py:<module> /a.py:<lambda>")]);
        assert_eq!(chosen(vec![thread]), [""; 0]);
    }

    #[test]
    fn an_installed_program_is_its_scripts_package() {
        for start in
            ["/venv/bin/lint:<module> @click/core.py:invoke", "%runpy.py:run @lint/__main__.py:<module>"]
        {
            let in_parser = format!("{start} @lint/cli.py:main @lint/rules.py:check @yaml/parser.py:parse");
            let in_main = format!("{start} @lint/cli.py:main");
            assert_eq!(chosen(vec![busy(&[(60, &in_parser), (40, &in_main)])]), ["main", "check"]);
        }
        assert_eq!(chosen(vec![busy(&[(9, "/venv/bin/celery:<module> @celery/beat.py:start")])]), [""; 0]);
    }
}
