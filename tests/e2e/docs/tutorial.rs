//! Follows docs/getting-started/first-trace.md on a copy of examples/bookstore.
//!
//! The page's `sh` blocks are run, and its `diff` block is applied. Each `text` block must be in the output of the
//! command before it, apart from the figures that differ between runs.

use std::fs;
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;

const PAGE: &str = "docs/getting-started/first-trace.md";
const FILE_TO_FIX: &str = "bookstore/views.py";
/// The pids that the page shows for the service, before and after the fix.
const EXAMPLE_PIDS: [&str; 2] = ["1234", "5678"];
const UNITS: [&str; 4] = ["µs", "ms", "s", "%"];

/// Someone who follows the page, in a folder that stands for `examples`.
struct Reader {
    project: Project,
    service: Option<Workload>,
    last_output: String,
}

impl Reader {
    fn new() -> Self {
        let project = Project::with(&[]);
        let mut copy = Command::new("cp");
        copy.arg("-r").arg(paths::root().join("examples/bookstore")).arg(".");
        assert!(project.enter(&mut copy).status().unwrap().success());
        Self { project, service: None, last_output: String::new() }
    }

    fn type_command(&mut self, line: &str) {
        match line {
            "cd examples" => {}
            "python -m bookstore" => self.restart_service(),
            _ => self.run_perfx(line),
        }
    }

    fn restart_service(&mut self) {
        self.service = None;
        // `-S` hides every installed package, since the page asks for none.
        let mut python = Command::new(&self.project.python.executable);
        self.project.enter(&mut python).env_remove("PYTHONPATH").args(["-S", "-m", "bookstore"]);
        self.service = Some(Workload::spawn(&mut python));
    }

    fn run_perfx(&mut self, line: &str) {
        let pid = self.service.as_ref().expect("the page has not started the service").pid;
        // The tests already run as root, so `sudo` is dropped.
        let mut script = format!("exec {}", line.trim_start_matches("sudo "));
        for example_pid in EXAMPLE_PIDS {
            script = script.replace(&format!("--pid {example_pid}"), &format!("--pid={pid}"));
        }
        let path = format!("{}:/usr/bin:/bin", paths::perfx().parent().unwrap().display());
        let mut shell = Command::new("sh");
        self.project.enter(shell.args(["-c", &script])).env("PATH", path).env_remove("SUDO_UID");
        let mut tracer = Tracer::spawn(&mut shell);
        let needs_ctrl_c = line.contains(" trace ") && !line.contains("--count");
        let finished = if needs_ctrl_c {
            tracer.wait_for("round trips");
            tracer.stop()
        } else {
            tracer.wait()
        };
        assert_eq!(finished.code, Some(0), "{line}: {finished:?}");
        self.last_output = finished.stdout;
    }

    fn apply(&self, diff: &str) {
        let without = |sign: char| -> String {
            let kept = diff.lines().filter(|line| !line.starts_with(sign));
            kept.flat_map(|line| [&line[1..], "\n"]).collect()
        };
        let source = self.project.read(FILE_TO_FIX);
        assert!(source.contains(&without('+')), "{FILE_TO_FIX} lacks the lines of this diff:\n{diff}");
        self.project.write(FILE_TO_FIX, source.replace(&without('+'), &without('-')));
    }

    fn expect(&self, shown: &str) {
        let output = &self.last_output;
        assert!(
            stable_words(output).contains(&stable_words(shown)),
            "The page shows:\n{shown}\nperfx printed:\n{output}"
        );
    }
}

/// Drops the line breaks, the times, the shares, the ratios and the port. Counts and line numbers stay.
fn stable_words(text: &str) -> String {
    let mut words = Vec::new();
    for word in text.split_whitespace() {
        let is_fraction = word.contains('.') && word.parse::<f64>().is_ok();
        if UNITS.contains(&word) {
            words.pop();
        } else if is_fraction {
            words.push("FRACTION");
        } else if word.starts_with("127.0.0.1:") {
            words.push("ADDRESS");
        } else {
            words.push(word);
        }
    }
    words.join(" ")
}

#[test]
fn the_tutorial_leads_from_the_pid_to_the_gain() {
    let page = fs::read_to_string(paths::root().join(PAGE)).unwrap();
    let mut reader = Reader::new();
    let mut outputs_checked = 0;
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => commands.lines().for_each(|line| reader.type_command(line)),
            ("diff", diff) => reader.apply(diff),
            ("text", shown) => {
                reader.expect(shown);
                outputs_checked += 1;
            }
            _ => panic!("this block is not marked as sh, diff or text:\n{block}"),
        }
    }
    assert_eq!(outputs_checked, 2, "the page shows the finding and the comparison");
}
