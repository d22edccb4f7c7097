//! A saved result that has been damaged is shown or refused, and never crashes perfx.

use serde_json::{Value, json};

use crate::support::assertions::assert_refused;
use crate::support::reports::{
    MIXED_SELECTORS, project_with_samples, run_successfully, trace_report_contents,
};

/// Makes some of the numbers absurd, though still within their types, and cuts some of the lists short.
fn mutate(value: &mut Value, key: &str, random: &mut fastrand::Rng) {
    const NARROW: [&str; 7] = ["version", "pid", "thread", "line", "exit_status", "context_switches", "size"];
    match value {
        _ if NARROW.contains(&key) || key.starts_with("rss_") || key == "stacks" => {}
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| mutate(field, key, random)),
        Value::Array(list) if list.len() > 4 && random.u8(..6) == 0 => list.truncate(random.usize(..2)),
        Value::Array(list) => list.iter_mut().for_each(|item| mutate(item, key, random)),
        Value::Number(number) if random.u8(..3) == 0 => {
            let float = [1e-300, 1.7e308, 0.5][random.usize(..3)];
            let whole = [u64::from(key == "count"), u64::MAX][random.usize(..2)];
            *value = if number.is_f64() { json!(float) } else { json!(whole) };
        }
        _ => {}
    }
}

#[test]
fn a_damaged_file_is_shown_or_refused_but_never_trusted() {
    let Some(project) = project_with_samples(&[]) else { return };
    trace_report_contents(&project, &format!("{MIXED_SELECTORS} --output trace.json"), "mixed()");
    let chain = |frames: u32| {
        (0..frames).map(|index| json!({"parent": index.checked_sub(1), "place": 0})).collect::<Value>()
    };
    for (pointer, damage, reason) in [
        ("/stacks/frames/0/parent", json!(0), "does not come after its parent"),
        ("/stacks/frames/0/place", json!(u32::MAX), "has no place"),
        ("/stacks/weights/0/frame", json!(9_999), "has no frame"),
        ("/stacks/frames", chain(5_000), "512 levels"),
    ] {
        let mut result = project.json("trace.json");
        *result.pointer_mut(pointer).unwrap() = damage;
        project.write("bad.json", result.to_string());
        for format in ["pprof", "folded"] {
            assert_refused(&project.run(&format!("report bad.json --format {format}")), &[reason]);
        }
        assert!(run_successfully(&project, "report bad.json --format html").contains(reason));
    }

    let mut random = fastrand::Rng::with_seed(7);
    let mut shown = 0;
    for kind in ["trace", "trace", "benchmark", "complexity", "comparison", "overhead"].repeat(4) {
        let mut result = project.json(&format!("{kind}.json"));
        mutate(&mut result, "", &mut random);
        project.write("bad.json", result.to_string());
        for format in ["console", "markdown", "html", "chrome"] {
            let finished = project.run(&format!("report bad.json --format {format}"));
            assert!(
                matches!(finished.code, Some(0 | 2)) && finished.stdout.len() < 1_000_000,
                "{kind}, {format}: {}",
                finished.stderr
            );
            shown += usize::from(kind == "trace" && finished.code == Some(0));
        }
    }
    assert!(shown >= 16, "most of them must get as far as a renderer, and {shown} did");
}
