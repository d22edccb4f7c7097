//! perfx works beside other tools in the same target, such as coverage.py, pdb and a debugger.

use std::process::Command;

use perfx_tests::launched::Launched;
use perfx_tests::python::{self, Python, TOOLS_MINOR};
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::{self, Workload};
use serde_json::json;

use crate::hard_targets::setup::{
    WATCH_AND_HOOK, assert_exact_with, attach_with, start_target, try_to_attach,
};
use crate::support::assertions::{assert_counts, assert_refused, assert_warns};
use crate::support::json::{counts, losses, number};

fn with_other_tools(command: &mut Command) -> &mut Command {
    let path = [python::other_tools_folder(), python::site_folder(TOOLS_MINOR)];
    command.env("PYTHONPATH", std::env::join_paths(path).unwrap()).arg(workload::folder().join("driver.py"))
}

#[test]
fn coverage_py_and_perfx_both_get_their_results() {
    for core in ["ctrace", "sysmon"] {
        let mut command = Python::conda(TOOLS_MINOR).command();
        let mut workload = Workload::spawn(
            with_other_tools(&mut command).args(["service", "process_quirks"]).env("COVERAGE_CORE", core),
        );
        workload.ask("process_quirks.start_coverage(), service.repeat(service.first, 1)");
        let alone = workload.ask("process_quirks.covered_lines(service)");
        assert_eq!(alone.as_array().unwrap().len(), 3);
        for engine in WATCH_AND_HOOK {
            workload.ask("process_quirks.start_coverage()");
            assert_exact_with(&mut workload, engine);
            assert_eq!(workload.ask("process_quirks.covered_lines(service)"), alone, "{core}, {engine}");
        }
    }
}

#[test]
fn pdb_steps_through_the_traced_function() {
    for minor in [10, 11, 14] {
        let mut workload = start_target(&Python::conda(minor));
        let session = "process_quirks.under_pdb(service.first, 10)";
        assert_eq!(workload.ask(session), 10);
        for engine in WATCH_AND_HOOK {
            let tracer = attach_with(workload.pid, engine);
            assert_eq!(workload.ask(session), 10);
            let result = tracer.stop().json();
            // The debugger keeps frames alive. Before 3.11, the watch engine cannot see the end of a call
            // whose frame is kept alive.
            let unseen =
                if (minor, engine) == (10, "watch") { number(&result["lost"]["end_not_seen"]) } else { 0.0 };
            assert_eq!(
                result["functions"][0]["calls"],
                10 - unseen as u32,
                "{engine} on 3.{minor}: {}",
                result["lost"]
            );
        }
    }
}

#[test]
fn calls_from_another_tools_callback_are_seen_or_warned_of() {
    const HIDDEN: &str = "such as a call typed at pdb's prompt";
    let call_from = [
        "sys.setprofile(lambda *_: (service.first(), sys.setprofile(None))), len('')",
        "sys.addaudithook(lambda event, _: event == 'once' and service.first()), sys.audit('once')",
    ];
    for (engine, minor) in [("watch", 13), ("hook", 11), ("hook", 12), ("hook", 13), ("hook", 15)] {
        for expression in call_from {
            let mut workload = start_target(&Python::conda(minor));
            let alone = assert_exact_with(&mut workload, engine);
            assert!(!alone["warnings"].to_string().contains(HIDDEN), "{engine} on 3.{minor}");
            let tracer = attach_with(workload.pid, engine);
            workload.ask(expression);
            let result = tracer.stop().json();
            if engine == "hook" && minor >= 12 {
                assert_warns(&result, HIDDEN);
            } else {
                assert_eq!(result["functions"][0]["calls"], 1, "{engine} on 3.{minor}");
            }
        }
    }
    let mut launched = Launched::start(&Python::conda(13), "--func service.first", "service");
    launched.ask(call_from[0]);
    assert_warns(&launched.finish().json(), HIDDEN);
}

#[test]
fn an_extension_fires_events_for_no_code_for_code_that_is_not_running_or_with_no_frame() {
    let mut workload = start_target(&Python::conda(13));
    let tracer = attach_with(workload.pid, "hook");
    assert_eq!(workload.ask("process_quirks.fire_events_for(bytes([0x7E]) * 400)"), json!([0, 0]));
    assert_eq!(workload.ask("process_quirks.fire_events_for(service.first.__code__)"), json!([0, 0]));
    assert_eq!(workload.ask("process_quirks.fire_a_start_with_no_frame(compile('', 'a.py', 'exec'))"), true);
    assert_counts(&mut workload, tracer);
}

#[test]
fn a_debugger_that_holds_the_process_is_named_by_hook_and_ignored_by_watch() {
    let mut workload = start_target(&Python::conda(12));
    // This is PTRACE_TRACEME, which makes the test process the workload's debugger.
    assert_eq!(workload.ask("process_quirks.libc.ptrace(0, 0, 0, 0)"), 0);
    assert_refused(&try_to_attach(workload.pid, "hook"), &["being traced by process", "watch engine"]);
    assert_exact_with(&mut workload, "watch");
}

/// setproctitle overwrites the arguments and the environment that `/proc` shows.
#[test]
fn gunicorn_with_setproctitle() {
    const SERVE: &str =
        "web_servers.serve('gunicorn --log-level error --workers 2 --bind fd://{fd} web_servers:wsgi')";
    let python = Python::conda(TOOLS_MINOR);
    let check = |result| {
        assert_eq!((counts(&result), losses(&result)), (json!({"web_servers.view": [40, 0]}), vec![]));
        assert_eq!(result["functions"][0]["coverage"], 1.0);
    };
    let mut client = Workload::spawn(with_other_tools(&mut python.command()).arg("web_servers"));
    let master = client.ask(SERVE).as_u64().unwrap() as u32;
    client.ask("web_servers.wait_for_workers(2)");
    assert!(std::fs::read(format!("/proc/{master}/cmdline")).unwrap().starts_with(b"gunicorn: master"));
    for engine in WATCH_AND_HOOK {
        let tracer = Tracer::attach(master, &format!("--func web_servers.view --engine {engine}"));
        client.ask("web_servers.send(40)");
        check(tracer.stop().json());
    }
    let mut launched = Launched::spawn(&python, "--func web_servers.view", |command| {
        with_other_tools(command.arg(&python.executable)).arg("web_servers");
    });
    launched.ask(&format!("{SERVE}, web_servers.send(40), web_servers.stop()"));
    check(launched.finish().json());
}
