//! Reads real interpreters whose threads and tasks stay at known places.

use std::cell::Cell;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use perfx_common::telemetry::Cause;
use perfx_tests::line_reader::TIMEOUT;
use perfx_tests::python::{MINORS, Python, WEB_MINORS};
use perfx_tests::workload::Workload;
use serde_json::Value;

use super::{LiveCache, LiveFrame, Snapshot};
use crate::cpython::objects::GeneratorState;
use crate::cpython::{Object, READS_PER_LOOKUP, Runtime};
use crate::process::{Pid, Process};
use crate::sys::remote_memory::INTERCEPTOR;

struct Target {
    label: String,
    workload: Workload,
    process: Process,
    runtime: Runtime,
    cache: LiveCache,
}

/// A position, with the names of the workload's own functions in place of its frames.
#[derive(Debug, PartialEq)]
struct Found {
    functions: String,
    cause: Cause,
    is_suspended: bool,
    is_ready: bool,
}

fn suspended(functions: &str, cause: Cause) -> Found {
    Found { functions: functions.to_owned(), cause, is_suspended: true, is_ready: false }
}

impl Target {
    fn start(python: &Python) -> Self {
        let workload = Workload::start(python, "parked_stacks");
        let process = Process::open(Pid::from_raw(workload.pid)).unwrap();
        let runtime = Runtime::find(&process).unwrap();
        Self { label: python.label.clone(), workload, process, runtime, cache: LiveCache::default() }
    }

    fn of_every_version() -> impl Iterator<Item = Self> {
        MINORS.map(Python::conda).chain([Python::free_threaded()]).map(|python| Self::start(&python))
    }

    fn call(&mut self, call: &str) -> Value {
        self.workload.ask(&format!("parked_stacks.{call}"))
    }

    /// Takes snapshots until `read` gives what is `expected`, since the workload needs time to get there.
    fn expect<T: PartialEq + Debug>(&self, expected: &T, read: impl Fn(&Snapshot) -> Option<T>) {
        let deadline = Instant::now() + TIMEOUT / 6;
        loop {
            let found = read(&Snapshot::new(&self.runtime, &self.process, &self.cache));
            if found.as_ref() == Some(expected) {
                return;
            }
            assert!(Instant::now() < deadline, "{}: {found:?} is not {expected:?}", self.label);
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn own_function(&self, frame: &LiveFrame) -> Option<String> {
        let code = self.runtime.heap(READS_PER_LOOKUP).code(Object(frame.frame.code))?;
        code.file.ends_with("/parked_stacks.py").then_some(code.name)
    }

    fn locate(&self, snapshot: &Snapshot, frame: u64) -> Option<Found> {
        let position = snapshot.locate(frame)?;
        assert_eq!(position.frames.last().unwrap().address, frame);
        let functions: Vec<_> = position.frames.iter().filter_map(|frame| self.own_function(frame)).collect();
        Some(Found {
            functions: functions.join(" "),
            cause: position.cause,
            is_suspended: position.is_suspended,
            is_ready: position.is_ready,
        })
    }

    fn coroutine_frame(&self, address: &Value) -> u64 {
        let state = self.runtime.heap(4).generator_state(Object(address.as_u64().unwrap()));
        let Some(GeneratorState::Suspended(frame) | GeneratorState::Running(frame)) = state else {
            panic!("{}: the coroutine has ended", self.label);
        };
        frame
    }

    fn expect_coroutine(&self, address: &Value, expected: &Found) {
        let frame = self.coroutine_frame(address);
        self.expect(expected, |snapshot| self.locate(snapshot, frame));
    }

    /// Returns the outermost frame of a function of the workload.
    fn frame_of(&self, snapshot: &Snapshot, function: &str) -> Option<u64> {
        let mut frames = snapshot.threads().into_iter().flat_map(|thread| thread.frames);
        Some(frames.rfind(|frame| self.own_function(frame).as_deref() == Some(function))?.address)
    }
}

#[test]
fn an_expression_follows_every_kind_of_variable_and_step() {
    for mut target in Target::of_every_version() {
        target.call("start_thread_with_variables()");
        for (expression, expected) in [
            ("local.inner.items[0]", "first"),
            ("local.inner.items[-2]['key']", "in a dict"),
            ("local.inner.items[2]", "-1099511627776"),
            ("local.inner.pair.right", "right"),
            ("local.shared", "of the class"),
            ("argument", "argument"),
            ("captured", "captured"),
            ("free", "free"),
            ("local.inner.items[3]", "nothing"),
            ("local.inner.items[-4]", "nothing"),
            ("local.computed", "nothing"),
            ("local.unset", "nothing"),
            ("unbound", "nothing"),
            ("absent", "nothing"),
        ] {
            target.expect(&(expression, expected.to_owned()), |snapshot| {
                let heap = target.runtime.heap(READS_PER_LOOKUP);
                let frame = target.frame_of(snapshot, "with_variables")?;
                let text = match heap.evaluate(frame, &expression.parse().unwrap()) {
                    Some(value) => heap.string(value).or_else(|| Some(heap.integer(value)?.to_string()))?,
                    None => "nothing".to_owned(),
                };
                Some((expression, text))
            });
        }
    }
}

#[test]
fn a_running_call_is_found_on_its_thread_with_what_that_is_doing() {
    for mut target in Target::of_every_version() {
        target.call("start_waiting_threads()");
        target.call("start_thread('deep', parked_stacks.descend, 300)");
        target.call("start_thread('busy', parked_stacks.computing)");
        let deep = format!("asleep{}", " descend".repeat(301));
        for (outermost, functions, cause) in [
            ("on_lock", "on_lock", Cause::Lock),
            ("on_socket", "on_socket", Cause::Network),
            ("descend", &deep, Cause::Sleep),
            ("computing", "computing", Cause::Compute),
        ] {
            let expected = Found { is_suspended: false, ..suspended(functions, cause) };
            target
                .expect(&expected, |snapshot| target.locate(snapshot, target.frame_of(snapshot, outermost)?));
        }
    }
}

#[test]
fn a_suspended_call_is_followed_through_what_it_awaits() {
    for mut target in Target::of_every_version() {
        for (name, inside, cause) in [
            ("in_chain", "leaf middle", Cause::Suspended),
            ("on_task", "leaf middle", Cause::Suspended),
            ("on_gather", "leaf middle", Cause::Suspended),
            ("on_wait", "leaf middle", Cause::Suspended),
            ("on_wait_for", "leaf middle", Cause::Suspended),
            ("on_task_group", "leaf middle", Cause::Suspended),
            ("on_python_task", "leaf middle", Cause::Suspended),
            ("in_async_for", "leaf middle numbers", Cause::Suspended),
            ("on_awaitable", "leaf middle __await__", Cause::Suspended),
            ("on_thread", "on_lock", Cause::Lock),
        ] {
            if name == "on_task_group" && target.runtime.version.minor < 11 {
                continue;
            }
            let started = target.call(&format!("start_tasks(['{name}'])"));
            target.expect_coroutine(&started[name], &suspended(&format!("{inside} {name}"), cause));
        }
    }
}

#[test]
fn behind_a_blocked_loop_one_call_is_ready_and_another_is_where_its_task_blocks() {
    for mut target in Target::of_every_version() {
        let started = target.call("start_blocked_loop()");
        let ready = Found { is_ready: true, ..suspended("on_future", Cause::Suspended) };
        target.expect_coroutine(&started["on_future"], &ready);
        let blocking = suspended("asleep blocks_the_loop on_blocking_task", Cause::Sleep);
        target.expect_coroutine(&started["on_blocking_task"], &blocking);
    }
}

#[test]
fn a_request_is_followed_through_middleware_and_into_worker_threads() {
    for minor in WEB_MINORS {
        let mut target = Target::start(&Python::conda(minor));
        for (call, functions, cause) in [
            ("start_request('/sync')", "on_socket sync_endpoint middleware request", Cause::Network),
            ("start_request('/async')", "leaf async_endpoint middleware request", Cause::Suspended),
            ("start_sync_to_async()", "on_lock on_asgiref", Cause::Lock),
        ] {
            let coroutine = target.call(call);
            target.expect_coroutine(&coroutine, &suspended(functions, cause));
        }
    }
}

#[test]
fn a_frame_that_renders_a_template_has_its_line() {
    for minor in WEB_MINORS {
        let mut target = Target::start(&Python::conda(minor));
        let folder = tempfile::tempdir().unwrap();
        target.call(&format!("start_templates('{}')", folder.path().display()));
        target.expect(
            &"jinja.html:1003 jinja.html:1002 django.html:3 django.html:2".to_owned(),
            |snapshot| {
                let frames = snapshot.threads().into_iter().flat_map(|thread| thread.frames);
                let lines: Vec<_> =
                    frames.filter_map(|frame| Some(frame.template.as_ref()?.to_string())).collect();
                Some(lines.join(" "))
            },
        );
    }
}

/// A read takes about a microsecond, and nearly all of the time that is spent on a call.
#[test]
fn a_call_that_has_been_seen_before_takes_few_reads() {
    thread_local!(static READS: Cell<u32> = const { Cell::new(0) });
    INTERCEPTOR.set(Some(|_, _| READS.set(READS.get() + 1)));
    let mut target = Target::start(&Python::conda(WEB_MINORS[1]));
    target.call("start_waiting_threads()");
    let coroutine = target.call("start_request('/sync')");
    let expected = suspended("on_socket sync_endpoint middleware request", Cause::Network);
    target.expect_coroutine(&coroutine, &expected);
    let snapshot = Snapshot::new(&target.runtime, &target.process, &target.cache);
    let frame = target.coroutine_frame(&coroutine);
    READS.set(0);
    let frames = snapshot.locate(frame).unwrap().frames.len();
    assert!(frames > 15 && READS.get() < 300, "{} reads for {frames} frames", READS.get());
}

#[test]
fn a_list_of_tasks_that_loops_is_walked_only_up_to_the_loop() {
    thread_local! {
        static READS: Cell<u32> = const { Cell::new(0) };
        static LOOPING_NODE: Cell<u64> = const { Cell::new(0) };
    }
    let mut target = Target::start(&Python::conda(14));
    target.call("start_tasks(['on_wait'])");
    target.call("wait_until_parked()");
    let snapshot = Snapshot::new(&target.runtime, &target.process, &target.cache);
    let task = snapshot.task_objects()[0];
    snapshot.read_task(task);
    LOOPING_NODE.set(task.0 + u64::from(target.cache.task_context_offset.get().unwrap()) + 8);
    INTERCEPTOR.set(Some(|address, bytes| {
        READS.set(READS.get() + 1);
        if address == LOOPING_NODE.get() {
            bytes.copy_from_slice(&address.to_le_bytes());
        }
    }));
    assert!(snapshot.task_objects().contains(&task));
    assert!(READS.get() < 10_000, "{} reads", READS.get());
}
