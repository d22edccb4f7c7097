//! `-v` and `-vv` write a diagnostic log to stderr, and change nothing else.

use std::io::Write;
use std::process::Stdio;

use perfx_tests::project::Project;
use perfx_tests::tracer::{self, Tracer, perfx};

use crate::support::assertions::assert_counts;
use crate::support::processes::{start_service, wait_until};

#[test]
fn the_log_is_off_by_default_and_v_turns_on_only_its_first_level() {
    let workload = start_service();
    let command = format!("trace --pid {} --func service.first --duration 1ms --format json", workload.pid);
    let quiet = tracer::run(&command);
    assert!(!quiet.stderr.contains("DEBUG") && !quiet.stderr.contains("TRACE"), "{}", quiet.stderr);

    for arguments in [format!("-v {command}"), format!("{command} --verbose")] {
        let verbose = tracer::run(&arguments);
        assert_eq!(verbose.json()["functions"][0]["name"], "service.first");
        assert!(verbose.stderr.contains("DEBUG perfx: starting"), "{}", verbose.stderr);
        assert!(!verbose.stderr.contains("TRACE"), "{}", verbose.stderr);
    }
}

#[test]
fn a_trace_with_the_most_detailed_log_is_still_exact() {
    let mut workload = start_service();
    for engine in ["watch", "hook"] {
        let tracer = Tracer::attach(workload.pid, &format!("-vv --func service.first --engine {engine}"));
        assert_counts(&mut workload, tracer);
    }
}

#[test]
fn a_v_in_a_launched_command_belongs_to_that_command() {
    let project = Project::with(&[]);
    project.write("job.py", "import sys\ndef work(): print(sys.flags.verbose)\nwork()");
    let python = project.python.executable.display();
    let finished = project.run(&format!("trace --func job.work --output result.json -- {python} -v job.py"));
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(0), "1\n"), "{}", finished.stderr);
    assert!(!finished.stderr.contains("DEBUG perfx"), "{}", finished.stderr);
}

#[test]
fn a_log_that_nobody_reads_does_not_keep_perfx_from_exiting() {
    // The reading end stays open, so that a write to the full pipe blocks and does not fail.
    let (_reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&vec![b'.'; rustix::pipe::fcntl_getpipe_size(&writer).unwrap()]).unwrap();
    let mut child = perfx("-vv man").stdout(Stdio::null()).stderr(writer).spawn().unwrap();
    wait_until(|| child.try_wait().unwrap().is_some());
    assert!(child.wait().unwrap().success());
}
