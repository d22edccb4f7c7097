//! The first finding names a slow tenant or a quadratic function, and their healthy forms are not accused.

use perfx_tests::launched::Launched;
use perfx_tests::project::Project;
use perfx_tests::python::Python;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use super::support::trace;
use crate::support::json::{contains_text, items};
use crate::support::schema::assert_fits_the_schema;

const BY_TENANT: &str = "--func slow_inputs.handle --group-by request.tenant";
const WITH_TENANT: &str = "--func slow_inputs.handle --capture request.tenant";

fn start() -> Workload {
    Workload::start(&Python::conda(12), "slow_inputs")
}

/// Checks that the first finding has this value and the line that sleeps, and that no other has that line.
fn assert_accuses(result: &Value, value: &str) {
    let findings = items(&result["findings"]);
    let is_at_the_sleep = |finding: &&Value| {
        items(&finding["path"]).last().is_some_and(|place| place["function"] == "load_invoices")
    };
    assert_eq!(findings[0]["code"], "slow_group", "{findings:#?}");
    assert!(contains_text(&findings[0]["summary"], value), "{findings:#?}");
    assert_eq!(findings.iter().filter(is_at_the_sleep).collect::<Vec<_>>(), [&findings[0]], "{findings:#?}");
}

fn calls_by_group(function: &Value) -> Value {
    items(&function["groups"])
        .iter()
        .map(|group| (group["key"].as_str().unwrap(), group["calls"].clone()))
        .collect()
}

#[test]
fn one_slow_tenant_is_the_first_finding() {
    let mut workload = start();
    let (result, _) = trace(&mut workload, BY_TENANT, "slow_inputs.serve('hooli')");
    assert_accuses(&result, r#"request.tenant = "hooli""#);
    assert_eq!(
        (&result["findings"][0]["group"], &result["findings"][0]["count"]),
        (&json!("hooli"), &json!(20))
    );
    let function = &result["functions"][0];
    assert_eq!(function["grouped_by"], "request.tenant");
    assert_eq!(
        calls_by_group(function),
        json!({"acme": 20, "globex": 20, "hooli": 20, "initech": 20, "umbrella": 20})
    );

    let (result, _) = trace(&mut workload, WITH_TENANT, "slow_inputs.serve('acme')");
    assert_accuses(&result, r#"request.tenant = "acme""#);
    assert_eq!(result["functions"][0]["slowest_calls"][1]["captured"], json!({"request.tenant": "acme"}));
    assert!(result["functions"][0]["groups"].is_null());
}

#[test]
fn a_slow_tenant_is_found_among_thousands() {
    let (result, _) = trace(&mut start(), BY_TENANT, "slow_inputs.serve_many_tenants()");
    assert_accuses(&result, r#"request.tenant = "late""#);
    let groups = calls_by_group(&result["functions"][0]);
    assert_eq!((groups.as_object().unwrap().len(), &groups["(other)"]), (201, &json!(2_819)));
}

#[test]
fn no_tenant_is_accused_of_a_tail_that_all_share() {
    let mut workload = start();
    for calls in ["slow_inputs.serve_with_a_shared_tail()", "slow_inputs.serve(None)"] {
        let (result, _) = trace(&mut workload, BY_TENANT, calls);
        let findings = items(&result["findings"]);
        let names_a_tenant =
            |finding: &Value| finding["group"].is_string() || contains_text(&finding["summary"], "tenant");
        assert!(!findings.iter().any(names_a_tenant), "{findings:#?}");
        assert!(
            !calls.contains("tail") || contains_text(&findings[0]["summary"], "load_invoices"),
            "{findings:#?}"
        );
    }
}

#[test]
fn with_no_selector_an_expression_is_about_the_entry_point() {
    let mut launched =
        Launched::start(&Python::conda(13), r#"--group-by environ["HTTP_X_TENANT"]"#, "slow_inputs");
    launched.ask("slow_inputs.serve_with_flask('globex')");
    let result = launched.finish().json();
    assert_accuses(&result, r#"Requests with environ["HTTP_X_TENANT"] = "globex""#);
    let flask = items(&result["functions"]).iter().find(|function| function["calls"] == 100).unwrap();
    assert_eq!(calls_by_group(flask)["globex"], 20);
}

#[test]
fn a_quadratic_function_is_the_first_finding_and_a_linear_one_is_none() {
    let mut workload = start();
    let mut trace_sizes = |name: &str, sizes: &str| {
        let arguments = format!("--func slow_inputs.{name} --size len(items)");
        trace(&mut workload, &arguments, &format!("slow_inputs.call_with_sizes(slow_inputs.{name}, {sizes})"))
            .0
    };
    let has_growth =
        |result: &Value| items(&result["findings"]).iter().any(|finding| finding["code"] == "growth");

    let quadratic = trace_sizes("quadratic", "100, 3_000");
    let complexity = &quadratic["functions"][0]["complexity"];
    assert_eq!(complexity["best_model"], "O(n^2)", "{complexity}");
    let first = &quadratic["findings"][0];
    assert_eq!(
        (&first["code"], &first["path"][0]["function"]),
        (&json!("growth"), &json!("quadratic")),
        "{first}"
    );
    assert!(contains_text(&first["summary"], "O(n^2) with len(items)"), "{first}");

    let linear = trace_sizes("linear", "100, 3_000");
    let complexity = &linear["functions"][0]["complexity"];
    assert!(
        items(&complexity["candidates"]).contains(&json!("O(n)")) && !has_growth(&linear),
        "{complexity}"
    );

    let narrow = trace_sizes("quadratic", "500, 700");
    let complexity = &narrow["functions"][0]["complexity"];
    assert!(
        complexity["best_model"].is_null() && contains_text(&complexity["note"], "inconclusive"),
        "{complexity}"
    );
    assert!(!has_growth(&narrow));
}

#[test]
fn a_merge_adds_up_the_groups_the_exceptions_and_the_sizes() {
    let mut workload = Workload::start(&Python::conda(12), "slow_inputs captured_values");
    let project = Project::with(&[]);
    for (file, sizes) in [("small.json", "100, 300"), ("large.json", "400, 1_200")] {
        let arguments = format!(
            "{BY_TENANT} --func slow_inputs.quadratic --func captured_values.raises --size len(items)"
        );
        let calls = format!(
            "slow_inputs.serve(None, 2), slow_inputs.call_with_sizes(slow_inputs.quadratic, {sizes}), \
             captured_values.raise_each(['KeyError'])"
        );
        let (result, _) = trace(&mut workload, &arguments, &calls);
        assert!(result["functions"][1]["complexity"]["best_model"].is_null());
        project.write(file, result.to_string());
    }
    let merged = project.run("merge small.json large.json --format json").json();
    assert_fits_the_schema(&merged);
    let [handle, quadratic, raises] = items(&merged["functions"]) else { panic!("{merged}") };
    assert_eq!(
        (&handle["grouped_by"], &calls_by_group(handle)["acme"]),
        (&json!("request.tenant"), &json!(4))
    );
    assert!(handle["slowest_calls"][0]["captured"]["request.tenant"].is_string());
    let calls: u64 =
        items(&quadratic["complexity"]["points"]).iter().map(|point| point["calls"].as_u64().unwrap()).sum();
    assert!(
        calls > 230 && !items(&quadratic["complexity"]["fits"]).is_empty(),
        "{}",
        quadratic["complexity"]
    );
    assert_eq!((&raises["exceptions"], items(&raises["failed_calls"]).len()), (&json!({"KeyError": 2}), 1));
}
