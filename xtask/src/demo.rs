//! Traces the example service, as a user would trace their own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::workload::Workload;
use rustix::process::{Pid, Signal};

use crate::provision;
use crate::shell::{self, step};

const SECONDS: u64 = 5;

pub fn run() -> Result<()> {
    step("building perfx");
    let perfx = paths::perfx();
    let python = if let Some(python) = Python::on_path() {
        python
    } else {
        provision::interpreter(13)?;
        Python::conda(13)
    };
    let flask = provision::flask(&python).ok();
    if flask.is_none() {
        step("Flask cannot be installed, so the shop runs without it, and the report has no routes");
    }
    let shop = Shop { python, flask };
    if shell::is_root() || sudo_needs_no_password(perfx) {
        attach_as_root(perfx, &shop)
    } else {
        launch_without_root(perfx, &shop)
    }
}

struct Shop {
    python: Python,
    /// The folder that has Flask, if it could be installed.
    flask: Option<PathBuf>,
}

impl Shop {
    /// Completes a command that ends with the interpreter, so that it runs the shop.
    fn complete<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        if let Some(flask) = &self.flask {
            command.env("PYTHONPATH", flask);
        }
        command.args(["-B", "-m", "shop"]).current_dir(paths::root().join("examples"))
    }
}

fn sudo_needs_no_password(perfx: &Path) -> bool {
    let trial = Command::new("sudo").args(["--non-interactive", "--"]).arg(perfx).arg("--version").output();
    trial.is_ok_and(|trial| trial.status.success())
}

fn attach_as_root(perfx: &Path, shop: &Shop) -> Result<()> {
    step("starting examples/shop, a web service with a client, on loopback");
    let service = Workload::spawn(shop.complete(&mut Command::new(&shop.python.executable)));
    let arguments = format!("trace --pid {} --duration {SECONDS}s", service.pid);
    step(&format!("perfx {arguments}"));
    shell::run(shell::as_root(perfx, "perfx loads eBPF programs").args(arguments.split(' ')))
}

/// Has perfx launch the service, since many systems let an ordinary user trace only their own children.
fn launch_without_root(perfx: &Path, shop: &Shop) -> Result<()> {
    step(&format!("running examples/shop, a web service with a client, on loopback for {SECONDS} seconds"));
    step(&format!("perfx trace -- {} -m shop", shop.python.executable.display()));
    let mut command = Command::new(perfx);
    shop.complete(command.args(["trace", "--"]).arg(&shop.python.executable));
    let mut tracer = command.spawn().context("cannot start perfx")?;

    // `--duration` would end the trace but leave the service running. perfx forwards this signal to the
    // service, and reports once that has exited.
    std::thread::sleep(Duration::from_secs(SECONDS));
    rustix::process::kill_process(Pid::from_child(&tracer), Signal::TERM)?;
    let status = tracer.wait()?;
    ensure!(status.success(), "perfx failed: {status}");
    Ok(())
}
