//! Builds the eBPF object with stable Rust, so that it comes out the same on every machine.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use perfx_tests::{paths, skip};

use crate::{conda, shell};

const COMMITTED: &str = "perfx-user/src/trace/backend/bpf/perfx.bpf.o";
/// The object is built with exactly this Rust, since other compilers give other bytes. The LLVM feature in
/// [`LINKER`] must match this compiler's LLVM.
const RUSTC: &str = "1.95.0";
const LINKER: &str = "bpf-linker --version 0.13.0 --locked --debug --no-default-features --features llvm-22";

pub fn update() -> Result<()> {
    ensure!(
        has_pinned_compiler()?,
        "the eBPF object is built with Rust {RUSTC}: run `cargo +{RUSTC} xtask ebpf`"
    );
    shell::write_atomically(&paths::root().join(COMMITTED), &build()?)
}

pub fn check() -> Result<()> {
    if !has_pinned_compiler()? {
        skip(&format!("comparing the eBPF object with its source needs Rust {RUSTC}"));
        return Ok(());
    }
    ensure!(
        build()? == fs::read(paths::root().join(COMMITTED))?,
        "{COMMITTED} is stale: run `cargo xtask ebpf` and commit it"
    );
    Ok(())
}

fn has_pinned_compiler() -> Result<bool> {
    Ok(shell::output(Command::new("rustc").arg("--version"))?.split(' ').nth(1) == Some(RUSTC))
}

fn build() -> Result<Vec<u8>> {
    let sysroot = PathBuf::from(shell::output(Command::new("rustc").args(["--print", "sysroot"]))?);
    let tools = paths::cache().join(format!("ebpf-{RUSTC}"));
    let linker = linker(&tools.join("linker"), &sysroot)?;
    let target = paths::root().join("target/ebpf-build");
    // Cargo hashes a package's path into its symbols, and their order changes the code. A path inside the
    // workspace is hashed relative to it, so the sources of `core` are reached through a link there.
    let library = target.join("library");
    replace_link(&library, &core_sources(&tools.join("rust-src"), &sysroot)?)?;
    let flags = [
        &format!("-Clinker={}", linker.display()),
        r#"--cfg=bpf_target_arch="x86_64""#,
        "-Ctarget-cpu=v3",
        // Without this flag, zeroing a structure calls a byte loop, which is slow to run and to verify.
        "-Clink-arg=--disable-expand-memcpy-in-order",
        // This inlines everything, closures included. A function that was not inlined would need a symbol,
        // whose name would have a hash that differs between machines.
        "-Clink-arg=--llvm-args=-inline-threshold=100000",
        // LLVM's block placement can lay a loop out so that its last block falls through into its head, with
        // no jump. Before Linux 6.7 the verifier rejects such a loop.
        "-Clink-arg=--llvm-args=-disable-block-placement",
    ];
    shell::run(
        shell::cargo("build --quiet --locked --package perfx-ebpf --examples --profile ebpf")
            .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core", "--target-dir"])
            .arg(&target)
            .env("CARGO_INCREMENTAL", "0")
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")),
    )?;
    // The object is stripped, because symbols that nothing refers to carry hashes of this machine's paths.
    let stripped = target.join("perfx.bpf.o");
    shell::run(
        Command::new(sysroot.join("lib/rustlib/x86_64-unknown-linux-gnu/bin/rust-objcopy"))
            .args(["--strip-debug", "--discard-all"])
            .arg(target.join("bpfel-unknown-none/ebpf/examples/perfx-ebpf"))
            .arg(&stripped),
    )?;
    Ok(fs::read(stripped)?)
}

fn replace_link(link: &Path, original: &Path) -> Result<()> {
    fs::create_dir_all(link.parent().context("the link has no folder")?)?;
    if link.is_symlink() {
        fs::remove_file(link)?;
    }
    Ok(symlink(original, link)?)
}

/// Builds bpf-linker against the LLVM that comes with rustc.
fn linker(folder: &Path, sysroot: &Path) -> Result<PathBuf> {
    shell::install_once(folder, LINKER, || {
        let llvm = fs::read_dir(sysroot.join("lib"))?
            .filter_map(Result::ok)
            .find(|file| file.file_name().to_string_lossy().starts_with("libLLVM.so."))
            .context("this Rust toolchain has no shared LLVM: install it with rustup")?;
        let libraries = folder.join("llvm/lib");
        fs::create_dir_all(&libraries)?;
        symlink(llvm.path(), libraries.join(llvm.file_name()))?;
        symlink(llvm.path(), libraries.join("libLLVM.so"))?;
        shell::run(
            shell::cargo(&format!("install --quiet {LINKER} --root"))
                .arg(folder)
                .env("LLVM_PREFIX", folder.join("llvm")),
        )
    })?;
    Ok(folder.join("bin/bpf-linker"))
}

/// Returns the sources of `core`, which has no prebuilt form for eBPF.
fn core_sources(folder: &Path, sysroot: &Path) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    if sysroot.join(LIBRARY).exists() {
        return Ok(sysroot.join(LIBRARY));
    }
    conda::ensure(folder, &format!("--no-deps rust-src={RUSTC}"))?;
    Ok(folder.join(LIBRARY).canonicalize()?)
}
