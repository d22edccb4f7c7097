//! `perfx compare` and `benchmark --vs` give the right verdicts and exit codes.

use perfx_tests::paths;
use perfx_tests::project::Project;

use serde_json::{Value, json};

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::benchmarks::{benchmark_project, comparison_outcome};
use crate::support::json::is_within;

#[test]
fn side_by_side_fails_only_the_slower_and_skips_what_is_not_installed() {
    let project = benchmark_project();
    let run = |arguments: &str| {
        comparison_outcome(&project.run(&format!(
            "benchmark {arguments} --timing-only --iterations 12 --processes 4 --warmup 1 --format json"
        )))
    };
    let (code, verdicts, result) = run("benchmarked:long --vs benchmarked:short");
    assert!(
        (code, &*verdicts) == (Some(1), "regressed")
            && is_within(&result["comparisons"][0]["ratio"], 2.0, 0.05),
        "{result}"
    );
    assert_eq!(run("benchmarked:long --vs benchmarked:short --threshold 150").0, Some(0));

    let (code, verdicts, result) = run(
        "benchmarked:short --vs benchmarked:long --vs absent:f --vs benchmarked:imports_late --vs benchmarked:short",
    );
    assert_eq!((code, &*verdicts), (Some(0), "improved unchanged"), "{result}");
    assert_warns(&result, "absent.f is skipped");
    assert_warns(&result, "benchmarked.imports_late is skipped");
    assert_refused(&project.run("benchmark benchmarked:short --vs absent:f"), &["No module named 'absent'"]);
    assert_refused(
        &project.run("benchmark benchmarked:short --vs absent:f --vs absent:g"),
        &["nothing is left"],
    );
}

#[test]
fn no_side_has_two_turns_in_a_row() {
    let project = benchmark_project();
    let options = "--timing-only --iterations 6 --processes 2 --warmup 1 --threshold 1000";
    assert_eq!(
        project.run(&format!("benchmark benchmarked:logs --vs benchmarked:logs {options}")).code,
        Some(0)
    );
    let log = project.read("calls.log");
    let pids: Vec<&str> = log.lines().collect();
    assert!(pids.len() >= 12 && pids.windows(2).all(|pair| pair[0] != pair[1]), "{pids:?}");
}

/// Applies `change` to the sample benchmark result from perfx's first release, and writes it to `file` with a
/// `run_id` of its own.
fn write_sample(project: &Project, file: &str, change: impl FnOnce(&mut Value)) {
    let mut result: Value = serde_json::from_slice(
        &std::fs::read(paths::root().join("tests/samples/benchmark-v1.json")).unwrap(),
    )
    .unwrap();
    result["run_id"] = file.into();
    change(&mut result);
    project.write(file, serde_json::to_string_pretty(&result).unwrap());
}

/// Multiplies the samples under `keys` by a factor, which can depend on the index of the process.
fn scale(result: &mut Value, keys: &[&str], factor: impl Fn(usize) -> f64) {
    for (process, samples) in
        result["functions"][0]["benchmark"]["samples"].as_array_mut().unwrap().iter_mut().enumerate()
    {
        for key in keys {
            samples[key]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .for_each(|time| *time = (time.as_f64().unwrap() * factor(process)).into());
        }
    }
}

#[test]
fn each_verdict_has_its_exit_code() {
    let project = benchmark_project();
    write_sample(&project, "old.json", |_| ());
    let compare = |options: &str, change: &dyn Fn(&mut Value)| {
        write_sample(&project, "new.json", change);
        comparison_outcome(&project.run(&format!("compare old.json new.json --format json {options}")))
    };
    let outcome = |options, change: &dyn Fn(&mut Value)| {
        let (code, verdicts, _) = compare(options, change);
        format!("{} {verdicts}", code.unwrap())
    };
    let by = |factor: f64| move |result: &mut Value| scale(result, &["wall_ns", "cpu_ns"], |_| factor);
    let wild =
        |result: &mut Value| scale(result, &["wall_ns", "cpu_ns"], |process| [0.5, 1.2, 3.0][process % 3]);
    assert_eq!(outcome("", &by(1.0)), "0 unchanged unchanged");
    assert_eq!(outcome("", &by(1.5)), "1 regressed unchanged");
    assert_eq!(outcome("", &by(0.5)), "0 improved unchanged");
    assert_eq!(
        [outcome("", &wild), outcome("--fail-on-inconclusive", &wild)],
        ["0 inconclusive unchanged", "1 inconclusive unchanged"]
    );
    let fatter = |result: &mut Value| {
        for key in ["min", "median", "max"] {
            result["functions"][0]["metrics"]["peak_memory_bytes"][key] = 9e9.into();
        }
    };
    assert_eq!(outcome("", &fatter), "1 unchanged regressed");
    let failing =
        |result: &mut Value| result["functions"][0]["errors"] = result["functions"][0]["calls"].clone();
    assert_eq!(outcome("", &failing), "0 inconclusive inconclusive");
    project.write("pyproject.toml", "[tool.perfx.regression]\nruntime_threshold = 100");
    assert_eq!(
        [outcome("", &by(1.5)), outcome("--runtime-threshold 10", &by(1.5))],
        ["0 unchanged unchanged", "1 regressed unchanged"]
    );

    let (code, verdicts, result) = compare("--threshold 10", &|result| {
        scale(result, &["wall_ns", "cpu_ns", "reference_ns"], |_| 1.5);
        result["environment"]["cpu"] = "another".into();
        result["functions"][0]["metrics"]["peak_memory_bytes"] = json!({"unavailable": "off"});
        let mut other = result["functions"][0].clone();
        other["name"] = "only.here".into();
        result["functions"].as_array_mut().unwrap().push(other);
    });
    assert_eq!((code, &*verdicts), (Some(0), "inconclusive"));
    for text in [
        "machine drift",
        "environments differ: cpu",
        "is missing from the current result",
        "missing from the baseline, and so not compared: only.here",
        "inconclusive: ",
    ] {
        assert_warns(&result, text);
    }
}

#[test]
fn an_unusable_file_is_refused_and_never_passes() {
    type Change = fn(&mut Value);
    let project = benchmark_project();
    write_sample(&project, "old.json", |_| ());
    let changes: [(Change, &str); 8] = [
        (|result| result["run_id"] = "old.json".into(), "compared with itself"),
        (|result| result["functions"][0]["name"] = "other.f".into(), "nothing in common"),
        (|result| result["kind"] = "overhead".into(), "different kinds"),
        (|result| result["functions"][0]["engine"] = "hook".into(), "different engines"),
        (|result| result["version"] = 2.into(), "newer perfx"),
        (|result| *result = json!({"benchmarks": []}), "not a perfx result"),
        (|result| result["functions"] = 3.into(), "damaged"),
        (|result| result["functions"][0]["benchmark"]["samples"][0]["wall_ns"] = json!([]), "damaged"),
    ];
    for (change, text) in changes {
        write_sample(&project, "new.json", change);
        assert_refused(&project.run("compare old.json new.json"), &["new.json", text]);
    }
    let whole = project.read("old.json");
    for (contents, text) in [
        (&whole[..whole.len() / 2], "truncated"),
        ("", "empty"),
        ("PK", "not one JSON document"),
        (&"[".repeat(100_000), "nested"),
    ] {
        project.write("new.json", contents);
        assert_refused(&project.run("compare old.json new.json"), &["new.json", text]);
    }
    assert_refused(&project.run("compare absent.json old.json"), &["cannot read absent.json"]);
    assert_refused(&project.run("compare /dev/zero old.json"), &["over the limit"]);
}

#[test]
fn files_from_windows_and_one_key_baselines_are_read() {
    let project = benchmark_project();
    write_sample(&project, "old.json", |_| ());
    write_sample(&project, "new.json", |_| ());
    let text = project.read("old.json").replace('\n', "\r\n");
    let plain = project.run("compare old.json new.json").stdout;
    let units =
        |bytes: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let marked = format!("\u{feff}{text}");
    for contents in [
        marked.clone().into_bytes(),
        units(u16::to_le_bytes, &marked),
        units(u16::to_be_bytes, &marked),
        units(u16::to_le_bytes, &text),
    ] {
        project.write("old.json", contents);
        assert!(plain.contains("unchanged") && project.run("compare old.json new.json").stdout == plain);
    }
    let median = project.json("new.json")["functions"][0]["metrics"]["wall_ns"]["median"].as_f64().unwrap();
    for (share, expected) in [(0.9, (Some(1), "regressed")), (0.92, (Some(0), "unchanged"))] {
        project.write("old.json", json!({"wall_time_ns": (median * share) as u64}).to_string());
        let (code, verdicts, result) =
            comparison_outcome(&project.run("compare old.json new.json --format json"));
        assert_eq!((code, &*verdicts), expected);
        assert_warns(&result, "threshold alone");
    }
}

#[test]
fn markdown_and_junit_keep_a_name_as_text() {
    const NAME: &str = "a|b <img src=x> [c](d) \"&\n\x1b[2J";
    let project = benchmark_project();
    for (file, factor) in [("old.json", 1.0), ("new.json", 2.0)] {
        write_sample(&project, file, |result| {
            scale(result, &["wall_ns"], |_| factor);
            result["functions"][0]["name"] = NAME.into();
        });
    }
    for file in ["summary.md", "junit.xml"] {
        let finished = project.run(&format!("compare old.json new.json --output {file}"));
        assert!(
            finished.code == Some(1)
                && finished.stderr.contains("perfx: regressed: time of")
                && !finished.stderr.contains('\x1b')
        );
    }
    let row = r#"| **regressed** | time of a\|b &lt;img src=x&gt; \[c\](d) "&amp;\\n\\u{1b}\[2J |"#;
    assert!(project.read("summary.md").contains(row), "{}", project.read("summary.md"));
    let cases = project.ask(
        "import json, xml.etree.ElementTree as tree
suite = tree.parse('junit.xml').find('testsuite')
print(json.dumps([suite.get('failures')] + [[case.get('classname'), case.find('failure') is not None] for case in suite.iter('testcase')]))",
    );
    let shown = NAME.replace('\n', r"\n").replace('\x1b', r"\u{1b}");
    assert_eq!(cases, json!(["1", [shown, true], [shown, false]]));
}
