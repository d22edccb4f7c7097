//! Each report format is read back by the tools that it is meant for.

use std::fs;
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use serde_json::{Value, json};

use crate::support::assertions::assert_refused;
use crate::support::json::{contains_text, items};
use crate::support::reports::{
    MIXED_SELECTORS, assert_page_is_self_contained, project_with_samples, read_back, run_successfully,
    trace_report_contents,
};

/// A function name that tries to break every format. It equals `NAME` in `workloads/report_contents.py`.
const NAME: &str = "x|<img src=x onerror=alert(1)></script>\"'`[a](b);@c.de\n# \x1b[2J\u{9b}\u{202e}";
const SHOWN: &str = r#"x|<img src=x onerror=alert(1)></script>"'`[a](b);@c.de\n# \u{1b}[2J\u{9b}\u{202e}"#;

fn pprof(project: &Project, arguments: &str) -> String {
    let mut command = Command::new("go");
    let finished =
        Tracer::spawn(project.enter(command.args(["tool", "pprof"]).args(arguments.split(' ')))).wait();
    assert_eq!((finished.code, &*finished.stderr), (Some(0), ""));
    finished.stdout
}

#[test]
fn pprof_and_folded_stacks_hold_the_time_of_each_line() {
    let Some(project) = project_with_samples(&["go"]) else { return };
    trace_report_contents(&project, "--func report_contents.outer --output live.pb.gz", "mixed()");
    let stored: Value =
        serde_json::from_str(&run_successfully(&project, "report report_contents.outer")).unwrap();
    let weights = items(&stored["stacks"]["weights"]);
    let total = |cause: &str| -> u64 {
        weights
            .iter()
            .filter(|weight| contains_text(&weight["cause"], cause))
            .map(|weight| weight["time_ns"].as_u64().unwrap())
            .sum()
    };
    // `top` returns a function's time with and without that of its callees, in nanoseconds.
    let top = |options: &str, function: &str| {
        let table = pprof(&project, &format!("-top -unit=ns -nodefraction=0 {options} live.pb.gz"));
        let row = table
            .lines()
            .find(|row| row.ends_with(function))
            .unwrap_or_else(|| panic!("{function}: {table}"));
        let cells: Vec<&str> = row.split_whitespace().collect();
        [cells[3], cells[0]].map(|cell| cell.trim_end_matches("ns").parse::<u64>().unwrap())
    };
    let source = project.read("report_contents.py");
    let line = 1 + source.lines().position(|line| line == "    time.sleep(seconds)").unwrap();
    let sleeping = format!("inner {}:{line}", project.path("report_contents.py").display());
    assert!(total("sleep") > 150_000_000 && total("compute") > 20_000_000);
    assert_eq!(top("-sample_index=off_cpu -tagfocus=cause=sleep -lines", &sleeping), [total("sleep"); 2]);
    assert_eq!(top("-sample_index=cpu -tagfocus=cause=compute", " outer")[0], total("compute"));
    let [with_callees, own] = top("-sample_index=wall", " outer");
    assert!(with_callees > total("") * 9 / 10 && own < with_callees / 10);

    run_successfully(&project, "report report_contents.outer --output stored.pprof");
    assert_eq!(
        fs::read(project.path("stored.pprof")).unwrap(),
        fs::read(project.path("live.pb.gz")).unwrap()
    );

    run_successfully(&project, "report report_contents.outer --output stacks.folded");
    let folded = project.read("stacks.folded");
    let stacks: Vec<(&str, u64)> = folded
        .lines()
        .map(|row| row.rsplit_once(' ').map(|(stack, time)| (stack, time.parse().unwrap())).unwrap())
        .collect();
    assert_eq!(stacks.iter().map(|(_, time_ns)| time_ns).sum::<u64>(), total(""));
    let &(asleep, time_ns) = stacks.iter().find(|(stack, _)| stack.ends_with(";[sleep]")).unwrap();
    let frames: Vec<&str> = asleep.split(';').map(|frame| frame.split(' ').next().unwrap()).collect();
    assert_eq!((frames, time_ns), (vec!["off-cpu", "outer", "inner", "[sleep]"], total("sleep")));
}

#[test]
fn trace_events_nest_on_their_threads_and_say_what_is_omitted() {
    let Some(project) = project_with_samples(&["chromium"]) else { return };
    let options =
        format!("{MIXED_SELECTORS} --func report_contents.tiny --format perfetto --output live.json");
    trace_report_contents(&project, &options, "mixed(); [tiny() for _ in range(1000)]");
    run_successfully(&project, "report report_contents.pause --format trace-event --output one.json");
    trace_report_contents(
        &project,
        "--func report_contents.inner --func report_contents.tiny --output many.trace.json",
        "many(2000)",
    );
    let many = project.json("many.trace.json");
    run_successfully(&project, "report many.trace.json --format chrome --output cut.json");
    run_successfully(&project, "report trace.json --format chrome --output old.json");
    let views = read_back(&project, "trace_events('live.json', 'one.json', 'cut.json', 'old.json')");
    let named = |slices: &Value, name: &str| -> Vec<Value> {
        items(slices)
            .iter()
            .filter(|slice| slice["name"].as_str().unwrap().starts_with(name))
            .cloned()
            .collect()
    };
    let roots = |view: usize, name: &str| -> Vec<Value> {
        items(&views[view]["tracks"]).iter().flat_map(|track| named(track, name)).collect()
    };

    let mut by_thread: Vec<usize> =
        items(&views[0]["tracks"]).iter().map(|track| named(track, "report_contents.outer").len()).collect();
    by_thread.retain(|&calls| calls > 0);
    assert_eq!(by_thread, [10, 10]);
    for outer in roots(0, "report_contents.outer") {
        let inner = named(&outer["inside"], "report_contents.inner");
        let waits = items(&inner[0]["inside"]);
        assert!(inner.len() == 1 && inner[0]["us"].as_f64() >= Some(10_000.0), "{outer}");
        assert!(
            waits.iter().all(|wait| contains_text(&wait["args"]["at"], "report_contents.py:")),
            "{outer}"
        );
    }
    assert!(roots(0, "report_contents.outer").iter().any(|outer| {
        named(&named(&outer["inside"], "report_contents.inner")[0]["inside"], "sleep").len() == 1
    }));
    assert_eq!(
        ["report_contents.tiny", "report_contents.failing", "sleep", "Omitted"]
            .map(|name| roots(0, name).len()),
        [1000, 1, 0, 0]
    );
    // The second view shows one function out of a stored trace of several.
    for suspended in [&views[0]["async"], &views[1]["async"]].map(items) {
        assert_eq!(suspended.len(), 3);
        assert!(
            suspended
                .iter()
                .all(|call| call["name"] == "report_contents.pause" && call["us"].as_f64() >= Some(9_000.0))
        );
    }
    assert_eq!(roots(1, "report_contents.").len(), 0);

    let omitted = many["timeline"]["omitted_calls"].as_u64().unwrap();
    assert!(omitted > 1500 && roots(2, &format!("Omitted: {omitted} earlier calls")).len() == 1);
    let long_ago = roots(2, "report_contents.inner");
    assert!(
        long_ago.len() == 1
            && long_ago[0]["us"].as_f64() >= Some(50_000.0)
            && contains_text(&long_ago[0]["args"]["mostly"], "sleep")
    );
    assert_eq!(roots(3, "Only the slowest calls").len(), 1);
}

#[test]
fn a_hostile_name_is_text_in_every_format() {
    let Some(project) = project_with_samples(&["chromium", "go", "cmark-gfm"]) else { return };
    let mut workload = Workload::start(&project.python, "report_contents");
    for file in ["a.json", "b.json"] {
        let options = format!(
            "trace --pid {} --func report_contents.x* --func report_contents.tiny --max-overhead off --count 10 --output {file}",
            workload.pid
        );
        let tracer = Tracer::armed(&mut project.command(&options));
        workload.ask("report_contents.oddly_named()");
        assert_eq!(tracer.wait().code, Some(0));
    }
    let name = format!("report_contents.{SHOWN}");
    let result = project.json("a.json");
    assert!(
        items(&result["functions"])
            .iter()
            .any(|one| one["name"] == format!("report_contents.{NAME}") && one["file"] == NAME)
    );

    for file in ["t.txt", "t.json", "t.md", "t.html", "t.folded", "t.pprof", "events.json --format chrome"] {
        run_successfully(&project, &format!("report a.json --output {file}"));
    }
    for file in ["c.txt", "c.json", "c.md", "c.html", "c.xml"] {
        assert!(project.run(&format!("compare a.json b.json --output {file}")).code < Some(2));
    }
    project.write("pprof.txt", pprof(&project, "-raw t.pprof"));
    for file in
        "t.txt t.json t.md t.html t.folded events.json pprof.txt c.txt c.json c.md c.html c.xml".split(' ')
    {
        let text = project.read(file);
        assert!(
            text.contains("onerror=alert(1)")
                && !text.contains(['\x1b', '\u{9b}', '\u{202e}'])
                && !text.contains("c.de\n"),
            "{file}"
        );
    }
    assert_eq!(project.json("t.json"), result);
    assert!(
        project.read("t.txt").contains(&name)
            && project.read("pprof.txt").contains(&format!("{SHOWN} {SHOWN}:"))
    );
    let label = SHOWN.replace(';', r"\u{3b}");
    let folded = project.read("t.folded");
    let asleep: Vec<&str> =
        folded.lines().find(|row| row.contains(";[sleep] ")).unwrap().split(';').collect();
    assert!(asleep.len() == 3 && asleep[1].starts_with(&format!("{label} ({label}:")), "{asleep:?}");
    let case = "import json, xml.etree.ElementTree as x; print(json.dumps([c.get('classname') for c in x.parse('c.xml').iter('testcase')]))";
    assert!(items(&project.ask(case)).contains(&json!(name)));

    let view = read_back(&project, "trace_events('events.json')");
    assert_eq!(
        items(&view[0]["tracks"]).iter().flat_map(items).filter(|slice| slice["name"] == name).count(),
        5
    );
    for page in items(&read_back(&project, "pages('t.html', 'c.html')")) {
        assert_page_is_self_contained(page);
        assert!(page["chapters"].as_object().unwrap().values().any(|chapter| contains_text(chapter, &name)));
    }
    for (file, cell) in [("t.md", name.clone()), ("c.md", format!("time of {name}"))] {
        let parsed = read_back(&project, &format!("markdown('{file}')"));
        let allowed = "document heading paragraph text strong list item block_quote html_block table table_header table_row table_cell";
        assert!(
            items(&parsed["kinds"]).iter().all(|kind| allowed.split(' ').any(|known| kind == known)),
            "{}",
            parsed["kinds"]
        );
        assert!(
            items(&parsed["html"])
                .iter()
                .all(|html| html == "<details><summary>Details</summary>\n" || html == "</details>\n")
        );
        assert!(items(&parsed["rows"]).iter().any(|row| items(row).contains(&json!(cell))), "{parsed}");
    }
}

#[test]
fn markdown_has_the_verdict_and_what_lies_behind_it() {
    let Some(project) = project_with_samples(&["cmark-gfm"]) else { return };
    trace_report_contents(&project, &format!("{MIXED_SELECTORS} --output trace.md"), "mixed()");
    let parsed = read_back(&project, "markdown('trace.md')");
    for heading in [
        "report_contents.outer",
        "Percentiles",
        "Where the time went",
        "Hot lines",
        "Waiting lines",
        "Call tree",
    ] {
        assert!(items(&parsed["headings"]).contains(&json!(heading)), "{heading}");
    }
    let prose = items(&parsed["prose"]);
    let verdict = prose.iter().position(|text| contains_text(text, "Bottleneck: ")).unwrap();
    assert!(verdict > 0, "the findings or the summary come first");
    assert!(
        contains_text(&prose[verdict], "report_contents.outer")
            && contains_text(&prose[verdict + 1], "calls: 20")
    );
    assert!(
        ["The calls asked to sleep", "Advice: report_contents.py:"]
            .iter()
            .all(|part| prose.iter().any(|text| contains_text(text, part)))
    );
    assert!(items(&parsed["rows"]).iter().any(|row| row[0] == "· report_contents.inner" && row[1] == "20"));

    for (kind, text) in [
        ("benchmark", "A call takes"),
        ("complexity", "The time grows as"),
        ("comparison", "regressed"),
        ("overhead", "Tracing adds"),
    ] {
        run_successfully(&project, &format!("report {kind}.json --output run.md"));
        let parsed = read_back(&project, "markdown('run.md')");
        assert!(contains_text(&parsed["prose"][0], text) && items(&parsed["rows"]).len() > 1, "{parsed}");
    }
}

#[test]
fn a_format_that_does_not_fit_is_refused_before_any_work() {
    let Some(project) = project_with_samples(&[]) else { return };
    // The modules and files named `no` or `such` do not exist. So if perfx began the work before it checked
    // the format, it would refuse with a different message.
    for command in [
        "benchmark no:such",
        "complexity no:such --workload n",
        "overhead no:such",
        "baseline no:such",
        "compare no such",
        "merge no such",
        "report benchmark.json",
    ] {
        for output in ["--format chrome", "--output a.pprof", "--output a.folded"] {
            assert_refused(&project.run(&format!("{command} {output}")), &["only a single trace"]);
        }
    }
    assert_refused(
        &project.run("trace --func no.such --format junit --output a.xml -- none"),
        &["only a comparison"],
    );
    assert_refused(
        &project.run("report trace.json --format folded"),
        &["stacks are unavailable", "did not measure"],
    );
    let on_a_terminal = format!(
        "import json, pty, subprocess
def run(*words):
    done = subprocess.run(['{}', *words, '--format', 'pprof'], stdout=pty.openpty()[1], stderr=subprocess.PIPE, text=True)
    return [done.returncode, 'garble the terminal' in done.stderr]
print(json.dumps([run('trace', '--pid', '4194304', '--func', 'a.b'), run('report', 'trace.json', '--output', '/dev/stdout')]))",
        paths::perfx().display()
    );
    assert_eq!(project.ask(&on_a_terminal), json!([[2, true], [2, true]]));
}
