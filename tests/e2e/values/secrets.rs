//! A secret is never read, a value leaves for the network only if the user says so, and a hostile one stays text.

use perfx_tests::project::Project;
use perfx_tests::python::Python;
use perfx_tests::tracer::perfx;
use perfx_tests::workload::Workload;
use serde_json::json;

use super::support::{trace, trace_calls};
use crate::support::exporter::{Exporter, driver_with_protocols};
use crate::support::json::contains_text;
use crate::support::reports::run_successfully;

const SECRET: &str = "hunter2";
const USER: &str = "ada-lovelace";

#[test]
fn a_name_that_looks_like_a_secret_is_redacted() {
    let mut workload = Workload::start(&Python::conda(12), "slow_inputs");
    let secrets = ["password", "user.apiKey", r#"headers["Authorization"]"#, "len(password)"];
    let arguments = format!(
        "--func slow_inputs.log_in --group-by password --capture user.name --capture {}",
        secrets.join(" --capture ")
    );
    let (calls, _) = trace_calls(&mut workload, &arguments, "slow_inputs.log_everybody_in()");
    assert_eq!(
        (&calls[0]["captured"]["user.name"], &calls[0]["group"]),
        (&json!(USER), &json!("(redacted)"))
    );
    for secret in secrets {
        assert!(contains_text(&calls[0]["captured"][secret]["unavailable"], "redacted"), "{}", calls[0]);
    }
    assert!(!json!(calls).to_string().contains(SECRET));

    let (result, _) = trace(&mut workload, "--func slow_inputs.log_in", "slow_inputs.log_everybody_in()");
    assert!(!result.to_string().contains(USER), "a value that nobody has named was read");
}

#[test]
fn values_are_exported_only_with_the_flag() {
    let mut workload = Workload::start(&Python::conda(12), "slow_inputs");
    for flag in ["", "--export-values"] {
        let mut collector = Workload::spawn(&mut driver_with_protocols("otlp_collector"));
        let port = collector.ask("otlp_collector.start()");
        let (tracer, exporter) = Exporter::start(&mut perfx(&format!(
            "trace --pid {} --engine hook --max-overhead off --format json --func slow_inputs.log_in \
             --group-by user.name --capture password --prometheus 0 --otlp 127.0.0.1:{port} {flag}",
            workload.pid
        )));
        workload.ask("slow_inputs.log_everybody_in()");
        exporter.wait_for("perfx_calls_total", 3);
        let metrics = exporter.get("/metrics");
        assert_eq!(tracer.stop().json()["functions"][0]["groups"][0]["key"], USER);
        let spans = collector.ask("otlp_collector.spans");
        assert_eq!(spans[2]["name"], "slow_inputs.log_in");
        let exported = format!("{metrics}{spans}");
        assert!(!exported.contains(SECRET) && !exported.contains("password"), "{exported}");
        if flag.is_empty() {
            assert!(!exported.contains(USER), "{exported}");
        } else {
            assert!(metrics.contains(&format!("group=\"{USER}\"")), "{metrics}");
            assert_eq!(spans[0]["attributes"]["perfx.captured.user.name"], USER);
        }
    }
}

#[test]
fn a_hostile_value_stays_text_in_every_format() {
    let mut workload = Workload::start(&Python::conda(12), "slow_inputs");
    let arguments = "--func slow_inputs.handle --func slow_inputs.fail --group-by request.tenant";
    let (result, _) = trace(&mut workload, arguments, "slow_inputs.serve_hostile()");
    let hostile = workload.ask("slow_inputs.HOSTILE");
    assert_eq!(result["findings"][0]["group"], hostile);
    assert_eq!(result["functions"][1]["exceptions"][hostile.as_str().unwrap()], 1);

    let project = Project::with(&[]);
    project.write("result.json", result.to_string());
    for format in ["console", "markdown", "html"] {
        let report = run_successfully(&project, &format!("report result.json --format {format}"));
        assert!(!report.contains(['\x1b', '\u{202e}']), "{format}: {report}");
        assert!(report.matches("alert").count() >= 4, "{format}: {report}");
        assert!(format == "console" || !report.contains("<script>alert"), "{format}: {report}");
    }
}
