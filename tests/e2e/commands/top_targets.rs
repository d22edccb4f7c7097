//! `perfx top` takes a cgroup, a container or a command to launch, as `perfx trace` does.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use perfx_tests::project::Project;
use perfx_tests::python::Python;
use perfx_tests::tracer::{self, Tracer, perfx};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::assertions::assert_refused;
use crate::support::cgroups::ScratchCgroup;
use crate::support::json::{is_within, sampled_function};
use crate::support::users::{NOBODY, as_user, public_copy};

/// The script uses 0.6 s of CPU time in each of two functions, and exits with its argument.
const JOB: &str = "\
import os, sys, time
def spin():
    end = time.process_time() + 0.6
    while time.process_time() < end:
        sum(range(1000))
def first(): spin()
def last(): spin()
first()
last()
print('uid', os.getuid())
sys.exit(int(sys.argv[1]))
";

fn top_of_job(project: &Project, flags: &str, status: u8) -> Tracer {
    project.write("job.py", JOB);
    let mut command = project.command(&format!("top {flags} --"));
    Tracer::spawn(command.arg(&project.python.executable).args(["job.py", &status.to_string()]))
}

fn assert_has_the_whole_job(result: &Value) {
    for name in ["job.first", "job.last"] {
        assert!(is_within(&sampled_function(result, name)["total_cpu"]["time_ns"], 600e6, 0.3), "{result}");
    }
    assert_eq!(result["ended_by"], "target_exit");
}

#[test]
fn a_command_is_sampled_from_its_start_and_its_failure_is_the_exit_code() {
    let project = Project::with(&[]);
    let finished = top_of_job(&project, "--rate 499 --output top.json", 7).wait();
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(3), "uid 0\n"), "{}", finished.stderr);
    let result = project.json("top.json");
    assert_has_the_whole_job(&result);
    assert_eq!(result["target"]["command"], json!([project.python.executable, "job.py", "7"]));
    assert_eq!(result["target"]["exit_status"], 7);
}

#[test]
fn after_its_duration_top_reports_and_waits_for_the_command() {
    let project = Project::with(&[]);
    let finished = top_of_job(&project, "--duration 900ms", 0).wait();
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    let next =
        format!("Next: perfx trace --func job.spin -- {} job.py 0\n", project.python.executable.display());
    assert!(finished.stdout.contains(&next) && finished.stdout.contains("uid 0\n"), "{}", finished.stdout);
}

#[test]
fn a_command_runs_as_the_user_with_sudo_or_without_root() {
    let Some(python) = Python::system() else { return };
    let copy = public_copy();
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o777)).unwrap();
    fs::write(copy.path().join("job.py"), JOB).unwrap();
    let mut under_sudo = Command::new(copy.path().join("perfx"));
    under_sudo.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", NOBODY.to_string());
    let without_root = as_user(NOBODY, "", &copy.path().join("perfx"));
    for (mut command, file) in [(under_sudo, "sudo.json"), (without_root, "user.json")] {
        command.current_dir(&copy).args(["top", "--rate", "499", "--output", file, "--"]);
        let finished = Tracer::spawn(command.arg(&python.executable).args(["job.py", "0"])).wait();
        assert_eq!(
            (finished.code, finished.stdout),
            (Some(0), format!("uid {NOBODY}\n")),
            "{}",
            finished.stderr
        );
        let path = copy.path().join(file);
        assert_eq!(path.metadata().unwrap().uid(), NOBODY);
        assert_has_the_whole_job(&serde_json::from_slice(&fs::read(path).unwrap()).unwrap());
    }
}

#[test]
fn a_signal_goes_to_the_command() {
    let project = Project::with(&[]);
    let script = "import sys, time; time.sleep(1); print('ready', file=sys.stderr); time.sleep(600)";
    let mut command = project.command("top --output top.json --");
    let mut tracer = Tracer::spawn(command.arg(&project.python.executable).args(["-c", script]));
    tracer.wait_for("ready");
    tracer.signal(Signal::TERM);
    let finished = tracer.wait();
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    let result = project.json("top.json");
    assert_eq!(json!([result["ended_by"], result["target"]["exit_status"]]), json!(["signal", 143]));
}

#[test]
fn a_launch_that_cannot_give_a_result_is_refused() {
    let project = Project::with(&[]);
    project.write("input.json", "{}");
    assert_refused(&project.run("top --format json -- true"), &["add --output FILE"]);
    assert_refused(&project.run("top --output input.json -- cat input.json"), &["input.json"]);
    assert_refused(&project.run("top -- ./absent"), &["cannot run ./absent"]);
    assert_refused(&project.run("top -- true"), &["nothing was sampled"]);
    assert_eq!(project.read("input.json"), "{}");
}

#[test]
fn a_cgroup_is_sampled_through_a_restart_and_a_container_by_its_id() {
    let Some(group) = ScratchCgroup::of_each_version("top").pop() else { return };
    let folder = group.folder.display();
    assert_refused(&tracer::run(&format!("top --cgroup {folder} --duration 50ms")), &["found no Python in"]);

    let id = format!("{:032x}{}", std::process::id(), "70".repeat(16));
    let inner = format!("docker-{id}.scope");
    let old = group.start(&inner, "");
    let mut tracer = Tracer::spawn(&mut perfx(&format!("top -v --cgroup {folder} --format json")));
    tracer.wait_for("perfx: sampling cgroup");
    let old_pid = old.pid;
    drop(old);
    let mut new = group.start(&inner, "");
    tracer.wait_for(&format!("sampling process {}", new.pid));
    new.ask("__import__('planted_causes').spin(0.3)");
    let result = tracer.stop().json();
    assert_eq!(result["functions"][0]["selector"], "planted_causes.spin", "{result}");
    assert_eq!(
        json!([result["processes"], result["target"]["pid"], result["target"]["cgroup"]]),
        json!([2, old_pid, group.folder])
    );

    let report = tracer::run(&format!("top --container {} --duration 300ms", &id[..40])).stdout;
    assert!(report.starts_with(&format!("Container {} for ", &id[..12])), "{report}");
    assert!(report.contains(&format!("Next: sudo perfx trace --container {id} --func ")), "{report}");
}
