//! Runs the commands in README.md and docs/how-to/replace-a-decorator-profiler.md on examples/shop.

use std::fs;
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::project::Project;
use perfx_tests::tracer::Tracer;
use perfx_tests::workload::Workload;
use rustix::process::Signal;

/// This test skips these commands. The tests in `packaging::install` run the first two, and `cargo xtask` is
/// what runs this test.
const RUN_ELSEWHERE: [&str; 3] = ["cargo install --locked --git", "pip install .", "cargo xtask"];

fn page(path: &str) -> String {
    fs::read_to_string(paths::root().join(path)).unwrap()
}

fn documented_commands() -> Vec<String> {
    let readme = page("README.md");
    let usage = page("docs/how-to/replace-a-decorator-profiler.md");
    let blocks = readme.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines());
    let habits = usage
        .lines()
        .skip_while(|line| !line.starts_with("| habit |"))
        .skip(2)
        .map_while(|row| row.rsplit('`').nth(1));
    blocks.chain(habits).map(|line| line.split(" # ").next().unwrap().trim().to_owned()).collect()
}

/// Makes a git repository that holds a copy of the examples.
fn checkout() -> Project {
    let project = Project::with(&[]);
    let script = "cp -r \"$0\"/examples/shop \"$0\"/examples/restock.py . && git init -q -b main && git add . \
                  && git -c user.name=test -c user.email=test@localhost commit -qm shop";
    assert!(
        project.enter(Command::new("sh").args(["-c", script]).arg(paths::root())).status().unwrap().success()
    );
    project
}

#[test]
fn every_command_works() {
    let project = checkout();
    let documented_commands = documented_commands();
    let commands: Vec<&String> = documented_commands
        .iter()
        .filter(|line| !RUN_ELSEWHERE.iter().any(|start| line.starts_with(start)))
        .collect();
    assert!(commands.len() >= 15, "{documented_commands:?}");
    let service = Workload::spawn(project.enter(&mut project.python.command()).args(["-m", "shop"]));
    let folders =
        [paths::perfx(), &project.python.executable].map(|file| file.parent().unwrap().display().to_string());
    for line in commands {
        // The tests already run as root, so `sudo` is dropped. A trace that would run forever gets a
        // `--count`.
        let is_attached = line.contains("--pid");
        let ending = if line.contains("trace --pid") { " --count 3" } else { "" };
        let script = format!(
            "exec {}{ending}",
            line.trim_start_matches("sudo ").replace("1234", &service.pid.to_string())
        );
        let script = script.replace("--prometheus 9464", "--prometheus 0");
        let mut command = Command::new("sh");
        project
            .enter(command.args(["-c", &script]))
            .env("PATH", folders.join(":") + ":/usr/bin:/bin")
            .env_remove("SUDO_UID");
        let mut tracer = Tracer::spawn(&mut command);
        if is_attached && line.contains("perfx top") {
            tracer.wait_for("perfx: sampling");
            tracer.signal(Signal::INT);
        }
        let finished = tracer.wait();
        assert_eq!(finished.code, Some(0), "{line}: {finished:?}");
        let written =
            line.split("--output ").nth(1).map(|rest| project.read(rest.split(' ').next().unwrap()));
        let result = written.unwrap_or(finished.stdout);
        assert!(!result.is_empty() && !result.contains("no call of"), "{line}: {result}");
    }
}
