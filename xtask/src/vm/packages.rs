//! Unpacks QEMU, busybox and the kernels from Debian's packages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use perfx_tests::paths;

use crate::debian::Release;
use crate::shell;

/// Each kernel series, with the package that depends on its latest build. Debian's cloud kernels would be
/// smaller, but they lack 9p.
pub const KERNELS: [(&str, &str); 2] = [("6.1", "linux-image-amd64"), ("6.12", "linux-image-6.12-amd64")];

/// The kernel modules to load, each after those that it needs. A kernel may have some of them built in.
pub const MODULES: [&str; 11] = [
    "virtio_ring",
    "virtio",
    "virtio_pci_modern_dev",
    "virtio_pci_legacy_dev",
    "virtio_pci",
    "netfs",
    "fscache",
    "9pnet",
    "9pnet_virtio",
    "9p",
    "overlay",
];

const TOOLS: [&str; 5] =
    ["qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios", "busybox-static"];

fn tools() -> PathBuf {
    paths::cache().join("vm/tools")
}

/// Returns the folder that has a subfolder for each kernel series.
pub fn kernels() -> PathBuf {
    paths::cache().join("vm/kernels")
}

pub fn install() -> Result<()> {
    shell::install_once(&tools(), "Debian 13's QEMU, busybox and xz", || {
        // QEMU comes from Debian 13, because Debian 12's wrongly fires a watchpoint on an unaligned store
        // elsewhere in the watched page.
        let release = Release::open(&["trixie"])?;
        // Only the libraries that the main QEMU package needs are fetched. Those that QEMU's other packages
        // need are for sound and screens, which the guests lack.
        let mut needed = release.dependencies(TOOLS[0])?;
        needed.retain(|name| name.contains("lib"));
        needed.push("xz-utils".to_owned());
        release.unpack(&[release.closure(&needed)?, TOOLS.map(Into::into).into()].concat(), &tools())
    })?;
    let recipe = format!("Linux {}", KERNELS.map(|(series, _)| series).join(" and "));
    shell::install_once(&kernels(), &recipe, || {
        let release = Release::open(&["bookworm", "bookworm-security"])?;
        KERNELS.iter().try_for_each(|(series, package)| {
            let files = release.download(&release.dependencies(package)?)?;
            unpack_kernel(files.first().context("no kernel was downloaded")?, &kernels().join(series))
        })
    })
}

/// Extracts only `vmlinuz` and some of the modules into `folder`. The whole package would take 400 MB.
fn unpack_kernel(package: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let mut dpkg =
        Command::new("dpkg-deb").arg("--fsys-tarfile").arg(package).stdout(Stdio::piped()).spawn()?;
    let mut tar = Command::new("tar");
    tar.args(["-x", "--wildcards", "--transform=s,.*/,,;s,^vmlinuz.*,vmlinuz,", "*/vmlinuz-*"]);
    tar.args(["*/drivers/virtio/*.ko*", "*/net/9p/*.ko*", "*/kernel/fs/*.ko*"]);
    let unpacked = shell::run(tar.stdin(dpkg.stdout.take().context("no pipe")?).current_dir(folder));
    drop(tar);
    ensure!(dpkg.wait()?.success(), "cannot read {}", package.display());
    unpacked.and_then(|()| decompress(&folder.join("vmlinuz")))
}

/// Replaces a compressed kernel image with the ELF file inside it, which QEMU can boot too. That saves the
/// five seconds that a kernel takes to decompress itself under emulation.
fn decompress(image: &Path) -> Result<()> {
    // These offsets come from the x86 boot protocol.
    let bytes = fs::read(image)?;
    let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|index| bytes[at + index])) as usize;
    let start = (usize::from(bytes[0x1f1]) + 1) * 512 + word(0x248);
    // The payload's last four bytes are its uncompressed size, and not part of the XZ stream.
    let payload = &bytes[start..start + word(0x24c) - 4];
    if payload.starts_with(b"\xfd7zXZ") {
        let packed = image.with_extension("xz");
        fs::write(&packed, payload)?;
        shell::run(tool("xz").args(["--decompress", "--force"]).arg(packed))?;
    }
    Ok(())
}

pub fn busybox() -> PathBuf {
    tools().join("usr/bin/busybox")
}

fn libraries() -> PathBuf {
    tools().join("usr/lib/x86_64-linux-gnu")
}

/// Makes a command for an unpacked tool. It runs on its own release's libraries, whatever the host has.
fn tool(name: &str) -> Command {
    let mut loader = Command::new(libraries().join("ld-linux-x86-64.so.2"));
    loader.arg("--library-path").arg(libraries()).arg(tools().join("usr/bin").join(name));
    loader
}

pub fn qemu() -> Command {
    let mut qemu = tool("qemu-system-x86_64");
    qemu.env("QEMU_MODULE_DIR", libraries().join("qemu"));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(tools().join(firmware));
    }
    qemu
}
