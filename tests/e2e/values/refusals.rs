//! An expression that cannot work is refused before any probe is placed.

use std::fs;

use perfx_tests::launched::Launched;
use perfx_tests::python::Python;
use perfx_tests::tracer::run;
use perfx_tests::workload::Workload;

use crate::support::assertions::assert_refused;

#[test]
fn a_bad_expression_is_refused_and_the_process_is_left_alone() {
    let workload = Workload::start(&Python::conda(12), "slow_inputs");
    let too_many = "--engine hook".to_owned() + &" --capture request".repeat(9);
    for (arguments, texts) in [
        ("--engine hook --capture request.tenant()", &["runs no code"][..]),
        ("--engine hook --size len(request", &["len( must be closed"]),
        ("--engine hook --group-by request[tenant]", &["in quotes"]),
        ("--engine hook --capture reqest.tenant", &["reqest", "slow_inputs.handle(request, is_slow)"]),
        (
            "--engine hook --func slow_inputs.quadratic --size len(unique)",
            &["unique", "slow_inputs.quadratic(items)"],
        ),
        (&too_many, &["limit is 8"]),
        ("--capture request", &["watch engine", "--engine hook"]),
        ("--engine hook --capture request --export-values", &["--prometheus or --otlp"]),
    ] {
        assert_refused(
            &run(&format!("trace --pid {} --func slow_inputs.handle {arguments}", workload.pid)),
            texts,
        );
    }
    assert!(!fs::read_to_string(format!("/proc/{}/maps", workload.pid)).unwrap().contains("perfx-helper"));
}

#[test]
fn a_launched_command_goes_on_untraced_once_its_function_shows_the_mistake() {
    let mut launched =
        Launched::start(&Python::conda(12), "--func slow_inputs.handle --capture reqest", "slow_inputs");
    launched.ask("slow_inputs.serve(None)");
    let finished = launched.finish();
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(2), ""), "{}", finished.stderr);
    assert!(finished.stderr.contains("slow_inputs.handle(request, is_slow)"), "{}", finished.stderr);
}
