//! Installs the Debian packages that the tests need.

use std::process::Command;

use anyhow::{Result, ensure};
use perfx_tests::paths;

use crate::debian::Release;
use crate::shell::{self, step};

/// The packages that every run needs.
const CORE: &[&str] = &["gcc", "git", "libc6-dev", "procps", "python3", "python3-dev", "sudo", "util-linux"];
/// The packages whose programs the tests use to parse perfx's reports and its manual page.
const READERS: &[&str] = &["chromium", "cmark-gfm", "golang-go", "groff-base"];
const HEAVY: &[&str] = &["make", "musl-tools"];

pub fn core() -> Result<()> {
    install(CORE)
}

pub fn readers() -> Result<()> {
    install(READERS)?;
    // Prometheus is only unpacked, since installing the package would start a server.
    let folder = paths::prometheus_folder();
    shell::install_once(&folder, "prometheus", || {
        Release::open(&["bookworm"])?.unpack(&["prometheus"], &folder)
    })
}

pub fn heavy() -> Result<()> {
    install(HEAVY)
}

fn install(packages: &[&str]) -> Result<()> {
    ensure!(
        shell::find_program("apt-get").is_some(),
        "the tests take their tools and some interpreters from Debian, so they need a system with apt"
    );
    let is_installed = |package: &str| {
        let status = Command::new("dpkg-query").args(["-W", "-f", "${db:Status-Status}", package]).output();
        status.is_ok_and(|status| status.stdout == b"installed")
    };
    let missing: Vec<&str> = packages.iter().copied().filter(|package| !is_installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    step(&format!("installing Debian's {}", missing.join(", ")));
    let apt = || {
        let mut apt = shell::as_root("env", "the tests need packages that this machine lacks");
        apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        apt
    };
    shell::run(apt().arg("update"))?;
    shell::run(apt().args(["install", "--yes", "--no-install-recommends"]).args(missing))
}
