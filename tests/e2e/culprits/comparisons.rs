//! `perfx compare` shows the round trips of two traces, and `--fail-on-round-trips` gates on them.

use perfx_tests::project::Project;
use perfx_tests::tracer::Tracer;
use serde_json::{Value, json};

use super::shop::{FLASK, Shop};
use crate::findings::cases::HOOK;
use crate::support::json::items;
use crate::support::reports::rendered;

/// With this, no change in the times is a regression.
const ANY_TIME: &str = "--runtime-threshold 1000000";

#[test]
fn a_new_loop_of_commands_fails_only_with_the_flag() {
    let mut shop = Shop::start(FLASK, "redis_commands", "redis");
    let project = Project::with(&[]);
    project.write("once.json", shop.trace(HOOK, "get_one_batch", 10).to_string());
    project.write("loop.json", shop.trace(HOOK, "get_each_key", 6).to_string());
    let tracer = Tracer::attach(shop.service.pid, "--engine hook --timing-only");
    shop.order("get_each_key", 6);
    project.write("uncounted.json", tracer.stop().json().to_string());

    let compare = |arguments: &str| {
        let finished = project.run(&format!("compare {arguments} {ANY_TIME} --format json"));
        project.write("compared.json", &finished.stdout);
        let result: Value = finished.stdout.parse().unwrap_or_else(|_| panic!("{finished:?}"));
        let is_the_routes = |row: &&Value| row["metric"] == "round_trips" && row["group"] == shop.service.key;
        let row = items(&result["comparisons"]).iter().find(is_the_routes).expect("the route has no row");
        json!([finished.code, row["verdict"], row["baseline"], row["current"]])
    };
    assert_eq!(compare("loop.json once.json --fail-on-round-trips"), json!([0, "improved", 300.0, 1.0]));
    assert_eq!(compare("once.json loop.json"), json!([0, "regressed", 1.0, 300.0]));
    assert!(!rendered(&project, "compared.json", "junit").contains("<failure"));
    assert_eq!(compare("once.json loop.json --fail-on-round-trips"), json!([1, "regressed", 1.0, 300.0]));
    assert!(rendered(&project, "compared.json", "junit").contains("<failure"));
    for format in ["console", "markdown", "html", "junit"] {
        let report = rendered(&project, "compared.json", format);
        assert!(report.contains("round trips per call of GET"), "{report}");
    }

    let refused = project.run("compare once.json uncounted.json --fail-on-round-trips");
    assert_eq!(refused.code, Some(2), "{refused:?}");
    assert!(refused.stderr.contains("the current result has none"), "{refused:?}");
}
