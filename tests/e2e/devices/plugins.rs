//! The example plugin works, a plugin that misbehaves does no harm, and a privileged perfx runs only plugins
//! that root has installed.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use perfx_tests::paths;
use perfx_tests::tracer::{Tracer, perfx};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::assertions::{assert_refused, assert_warns};
use crate::support::fake_machine::{FakeMachine, assert_metrics, assert_says, device};
use crate::support::json::number;
use crate::support::processes::{start_service, wait_until};
use crate::support::users::{as_user, public_copy};

const NOBODY: u32 = 65534;
/// This setting keeps perfx from contacting the TPU runtime, on a machine that has one.
const NO_PORTS: (&str, &str) = ("TPU_RUNTIME_METRICS_PORTS", "");

const DISCOVERY: &str = r#"read request; echo '{"protocol": 1, "devices": [{"id": "'${0##*/}'", "kind": "fpga", "name": "A\u001b[2J",
"properties": {"user": '$(id -u)', "folder": "'$PWD'", "planted": "'$PLANTED'"}, "metrics": [{"key": "load_percent", "scope": "device"},
{"key": "heat_celsius", "scope": "device"}, {"key": "fan_percent", "scope": "device"}, {"key": "energy_joules", "scope": "device"},
{"key": "pid_count", "scope": "process"}]}]}' | tr -d '\n'; echo"#;
const SAMPLES: &str = r#"n=0; while read request; do n=$((n + 1)); pid=${request#*[}; pid=${pid%]*}
echo '{"sequence": '$n', "readings": {"'${0##*/}'": {"load_percent": 42, "heat_celsius": {"unavailable": "no sensor"},' \
'"fan_percent": 900, "energy_joules": '$((1000 + 3 * n))', "pid_count": '${pid:-null}'}}}'; echo $n >> "$0.log"; done 2> /dev/null"#;

/// Makes a folder that only root can change, in a place where only root can change the folders above it.
fn root_owned_folder() -> TempDir {
    let folder = TempDir::new_in("/var/lib").unwrap();
    set_mode(folder.path(), 0o755);
    folder
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn script(folder: &Path, name: &str, text: &str) -> PathBuf {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, if text.starts_with("#!") { text.to_owned() } else { format!("#!/bin/sh\n{text}\n") })
        .unwrap();
    set_mode(&path, 0o755);
    path
}

fn working_plugin(folder: &Path, name: &str) -> PathBuf {
    script(folder, name, &format!("{DISCOVERY}\n{SAMPLES}"))
}

fn inventory(mut command: Command, plugins: &[PathBuf]) -> Value {
    command.args("devices --gpu false --format json".split(' ')).envs([NO_PORTS, ("PLANTED", "yes")]);
    Tracer::spawn(command.args(plugins.iter().flat_map(|path| [Path::new("--plugin"), path]))).wait().json()
}

/// Returns the reason why a plugin that has named no device is unavailable.
fn unavailable_reason<'a>(result: &'a Value, plugin: &Path) -> &'a Value {
    let mut devices = result["devices"].as_array().unwrap().iter();
    let name = format!("the plugin {}", plugin.display());
    &devices.find(|device| device["name"] == name).unwrap_or_else(|| panic!("no {name} in {result}"))["unavailable"]
}

fn await_the_end_of(pid_file: &Path) {
    let pid = fs::read_to_string(pid_file).unwrap();
    wait_until(|| {
        fs::read_to_string(format!("/proc/{}/stat", pid.trim())).map_or(true, |stat| stat.contains(") Z "))
    });
}

#[test]
fn the_example_reads_the_real_network_as_root_whatever_the_environment_holds() {
    let folder = root_owned_folder();
    let example = script(
        folder.path(),
        "network.py",
        &fs::read_to_string(paths::root().join("examples/plugin/network.py")).unwrap(),
    );
    let planted = TempDir::new().unwrap();
    script(planted.path(), "python3", "exit 1");
    fs::write(planted.path().join("json.py"), "raise SystemExit").unwrap();
    let mut command = perfx("");
    command.envs(["PATH", "PYTHONPATH"].map(|name| (name, planted.path()))).current_dir(&planted);
    let result = inventory(command, &[example]);
    let loopback = device(&result, "lo");
    assert_eq!(
        loopback["properties"]["mtu_bytes"].to_string(),
        fs::read_to_string("/sys/class/net/lo/mtu").unwrap().trim()
    );
    assert!(number(&loopback["metrics"]["sent_bytes_per_second"]["last"]) >= 0.0);
}

#[test]
fn a_plugin_that_misbehaves_is_unavailable_and_ends_with_its_children() {
    let folder = root_owned_folder();
    let many = r#"d='{"id": "a", "kind": "a", "name": "a", "metrics": []}'; echo '{"protocol": 1, "devices": ['$(yes "$d," | head -99)"$d]}""#;
    let at_the_start = [
        ("echo 'no licence' >&2; exit 7", "ended (exit status: 7): no licence"),
        ("kill -SEGV $$", "SIGSEGV"),
        ("wait", "did not answer within 4 s"),
        ("yes", "not JSON: y"),
        ("cat /dev/zero", "line of more than 256 KiB"),
        ("yes >&2", "to stderr"),
        (many, "more than 64 devices"),
        (r#"echo '{"protocol": 2}'; wait"#, "version 2"),
        (&DISCOVERY.replace("load_percent", "load"), "load does not end in one of"),
        (&DISCOVERY.replace("\"process\"", "\"call\""), "unknown variant `call`"),
    ];
    let later = [
        ("exit 0", "ended"),
        ("wait", "did not answer within 2 s"),
        (r#"yes '{"sequence": 9, "readings": {}}'"#, "with sequence 9"),
    ];
    let with_child = |name: String, text: &str| {
        script(folder.path(), &name, &format!("sleep 600 & echo $! > $0.child\n{text}"))
    };
    let mut plugins: Vec<PathBuf> = at_the_start
        .iter()
        .enumerate()
        .map(|(index, (text, _))| with_child(format!("early{index}"), text))
        .collect();
    plugins.extend(
        later
            .iter()
            .enumerate()
            .map(|(index, (text, _))| with_child(format!("late{index}"), &format!("{DISCOVERY}\n{text}"))),
    );
    plugins.push(with_child("sound".to_owned(), &format!("{DISCOVERY}\n{SAMPLES}")));
    plugins
        .push(with_child("none".to_owned(), r#"echo '{"protocol": 1, "devices": [], "absent": "no card"}'"#));

    let result = inventory(perfx(""), &plugins);
    for (plugin, (_, reason)) in plugins.iter().zip(at_the_start) {
        assert_says(unavailable_reason(&result, plugin), reason);
    }
    for (index, (_, reason)) in later.iter().enumerate() {
        assert_says(&device(&result, &format!("late{index}"))["unavailable"], reason);
    }
    let expected = json!({"load_percent": 42, "heat_celsius": "no sensor", "fan_percent": "impossible", "energy_joules": 3});
    assert_metrics(device(&result, "sound"), &expected);
    assert_says(&result["absent"], "none: no card");
    for plugin in &plugins {
        await_the_end_of(&plugin.with_extension("child"));
    }
}

#[test]
fn a_trace_has_an_installed_plugins_readings_and_outlives_a_hung_one() {
    let mut machine = FakeMachine::new();
    let workload = start_service();
    let folder = root_owned_folder();
    let plugins = folder.path().join("perfx/plugins");
    working_plugin(&plugins, "installed");
    let hung = script(folder.path(), "hung", "sleep 600 & echo $! > $0.child; wait");
    machine.mounts = format!("mount -t overlay -o lowerdir={}:/etc none /etc &&", folder.path().display());
    // The overlay is read-only, so the plugin writes its log to the folder underneath.
    let text = fs::read_to_string(plugins.join("installed")).unwrap();
    let log = folder.path().join("log");
    script(&plugins, "installed", &text.replace("$0.log", log.to_str().unwrap()));

    assert_eq!(
        machine.run(&format!("devices --accelerator false --plugin {}", hung.display())).code,
        Some(0)
    );
    assert!(!log.exists() && !hung.with_extension("child").exists());
    let tracer = machine.trace(workload.pid, &format!("--plugin {}", hung.display()));
    let samples = || fs::read_to_string(&log).unwrap_or_default().lines().count();
    let before = samples();
    wait_until(|| samples() >= before + 3);
    let result = tracer.stop().json();
    let installed = device(&result, "installed");
    assert_metrics(installed, &json!({"load_percent": 42, "pid_count": workload.pid}));
    assert_eq!([&installed["kind"], &installed["metrics"]["pid_count"]["scope"]], ["fpga", "process"]);
    assert_says(unavailable_reason(&result, &hung), "did not answer");
    assert_warns(&result, "hung is unavailable");
    await_the_end_of(&hung.with_extension("child"));
}

#[test]
fn a_privileged_perfx_runs_only_what_root_alone_can_have_put_there() {
    let roots = root_owned_folder();
    let copy = public_copy();
    let root = roots.path();
    let open = copy.path();
    let trusted = working_plugin(root, "trusted");
    let in_tmp = working_plugin(open, "in_tmp");
    let owned = working_plugin(root, "owned");
    let writable = working_plugin(root, "writable");
    let in_users_folder = working_plugin(root, "users/in_users_folder");
    for path in [&owned, &root.join("users")] {
        chown(path, Some(NOBODY), None).unwrap();
    }
    set_mode(&writable, 0o775);
    let link_out = root.join("link_out");
    let link_in = root.join("users/link_in");
    let link_within = root.join("link_within");
    for (target, link) in
        [(&*in_tmp, &link_out), (&trusted, &link_in), (Path::new("./trusted"), &link_within)]
    {
        symlink(target, link).unwrap();
    }
    let interpreted = script(root, "interpreted", &format!("#!{}\n", owned.display()));
    let through_env = script(root, "through_env", &format!("#!/usr/bin/env {}\n", owned.display()));
    let refused = [
        (&in_tmp, "can write to /"),
        (&owned, "owned does not belong to root"),
        (&writable, "can write to /var/lib/"),
        (&in_users_folder, "users does not belong to root"),
        (&link_out, "can write to /"),
        (&link_in, "users does not belong to root"),
        (&interpreted, "owned does not belong to root"),
        (&through_env, "owned does not belong to root"),
    ];
    let plugins: Vec<PathBuf> =
        refused.iter().map(|(path, _)| (*path).clone()).chain([link_within]).collect();
    working_plugin(open, "config/perfx/plugins/configured");
    let run = |mut command: Command, plugins: &[PathBuf]| {
        command.env("XDG_CONFIG_HOME", open.join("config")).current_dir(open);
        inventory(command, plugins)
    };
    let ran_as = |result: &Value, id: &str| {
        json!(["user", "folder", "planted"].map(|key| &device(result, id)["properties"][key]))
    };

    for (command, user) in [(perfx(""), 0), (as_user(NOBODY, ",+bpf", &open.join("perfx")), NOBODY)] {
        let result = run(command, &plugins);
        for (plugin, flaw) in refused {
            assert_says(unavailable_reason(&result, plugin), "it was not run");
            assert_says(unavailable_reason(&result, plugin), flaw);
        }
        assert_eq!(ran_as(&result, "trusted"), json!([user, "/", ""]));
        assert!(!result.to_string().contains("configured"));
    }
    assert!(!in_tmp.with_extension("log").exists() && !owned.with_extension("log").exists());

    let mut under_sudo = perfx("");
    under_sudo.envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, NOBODY.to_string())));
    set_mode(root, 0o755);
    let result = run(under_sudo, &["in_tmp".into(), trusted]);
    assert_eq!([&ran_as(&result, "in_tmp")[0], &ran_as(&result, "trusted")[0]], [NOBODY; 2]);
    assert!(!result.to_string().contains("configured"));
    let unprivileged = run(as_user(NOBODY, "", &open.join("perfx")), &[]);
    assert_eq!(ran_as(&unprivileged, "configured"), json!([NOBODY, open, "yes"]));

    let refusal = |arguments| Tracer::spawn(perfx(arguments).env("PATH", root).current_dir(open)).wait();
    assert_refused(&refusal("devices --plugin trusted"), &["PATH is not searched"]);
    fs::write(open.join("pyproject.toml"), "[tool.perfx]\nplugins = ['in_tmp']").unwrap();
    assert_refused(&refusal("devices"), &["unknown key `plugins`"]);
}
