//! Boots a kernel in software emulation, with no network and the host's files read-only.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::packages;
use crate::shell;

/// The kernel's command line. The timer check and the clock's watchdog are off, because both mistake a busy
/// host for broken hardware.
const BOOT: &str = "console=ttyS0 loglevel=3 panic=-1 oops=panic panic_on_warn=1 mitigations=off \
    no_timer_check tsc=reliable cryptomgr.notests init_on_alloc=0";

/// Runs a shell script as root in a guest, shows the console as it goes, and returns all of it. A guest that
/// is silent for `timeout` counts as hung.
pub fn run(series: &str, script: &str, timeout: Duration) -> Result<String> {
    let kernel = packages::kernels().join(series);
    let scratch = tempfile::tempdir()?;
    let archive = scratch.path().join("initramfs");
    pack(&kernel, script, &archive)?;
    let mut qemu = packages::qemu();
    // The hook engine needs XSAVE. Newer vector instructions are slow to emulate.
    qemu.args("-accel tcg -cpu Nehalem,level=13,+xsave,+xsaveopt,+avx -smp 2 -m 2048 -no-reboot".split(' '));
    qemu.args("-nodefaults -no-user-config -nic none -display none -serial stdio".split(' '));
    qemu.args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]);
    qemu.arg("-kernel").arg(kernel.join("vmlinuz")).arg("-initrd").arg(archive).args(["-append", BOOT]);
    let mut qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot start QEMU")?;
    let console = relay(qemu.stdout.take().context("no pipe")?, timeout);
    if console.is_err() {
        qemu.kill()?;
    }
    let status = qemu.wait()?;
    let console = console?;
    ensure!(status.success(), "QEMU failed: {status}");
    match console.lines().find_map(|line| line.strip_prefix("guest ended: status ")) {
        Some("0") => Ok(console),
        Some(status) => bail!("the tests ended with status {status}"),
        None => bail!("the guest crashed: its console is above"),
    }
}

/// Builds the initramfs, which holds busybox, the kernel modules, init.sh and the script.
fn pack(kernel: &Path, script: &str, archive: &Path) -> Result<()> {
    let tree = tempfile::tempdir()?;
    let at = |name: &str| tree.path().join(name);
    fs::copy(packages::busybox(), at("busybox"))?;
    fs::write(at("job.sh"), script)?;
    fs::write(at("init"), include_str!("init.sh"))?;
    fs::set_permissions(at("init"), fs::Permissions::from_mode(0o755))?;
    fs::create_dir(at("modules"))?;
    for (index, module) in packages::MODULES.iter().enumerate() {
        let names = ["ko", "ko.xz"].map(|extension| format!("{module}.{extension}"));
        if let Some(name) = names.iter().find(|name| kernel.join(name).exists()) {
            fs::copy(kernel.join(name), at(&format!("modules/{index:02}-{name}")))?;
        }
    }
    let mut cpio = Command::new(packages::busybox());
    cpio.args(["sh", "-c", "find . | cpio -o -H newc -R 0:0"]);
    shell::run(cpio.current_dir(&tree).stdout(File::create(archive)?))
}

/// Copies the guest's console to stderr until it ends, and returns all of it.
fn relay(mut console: impl Read + Send + 'static, timeout: Duration) -> Result<String> {
    let (sender, receiver) = mpsc::channel();
    // The console is not read by lines, because the name of a test that hangs has no line end yet.
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = console.read(&mut buffer)
            && sender.send(buffer[..length].to_vec()).is_ok()
        {}
    });
    let mut all = Vec::new();
    loop {
        match receiver.recv_timeout(timeout) {
            Ok(mut bytes) => {
                bytes.retain(|&byte| byte != b'\r');
                io::stderr().write_all(&bytes)?;
                all.extend(bytes);
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(String::from_utf8_lossy(&all).into_owned()),
            Err(RecvTimeoutError::Timeout) => {
                bail!("the guest was silent for {timeout:?}: its console is above")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_console_that_falls_silent_is_an_error() {
        let (console, mut guest) = io::pipe().unwrap();
        guest.write_all(b" ").unwrap();
        assert!(relay(console, Duration::from_millis(10)).unwrap_err().to_string().contains("silent"));
    }
}
