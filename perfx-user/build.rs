//! Compiles the hook engine's helper, which perfx carries inside itself.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const FLAGS: &str = "--edition=2024 --crate-type=cdylib --crate-name=perfx_helper -Cpanic=abort -Copt-level=3 \
    -Clto=fat -Ccodegen-units=1 -Cstrip=debuginfo -Clink-arg=-nostdlib -Clink-arg=-Wl,-Bsymbolic \
    -Clink-arg=-Wl,-z,nodelete -Clink-arg=-Wl,--build-id=none";
const PANIC_MARK: &[u8] = b"perfx_helper_can_panic";

fn main() {
    let sources = Path::new("../perfx-helper/src");
    let mut files: Vec<PathBuf> =
        fs::read_dir(sources).expect("the helper's sources").flatten().map(|file| file.path()).collect();
    files.push("../perfx-common/src/hook.rs".into());
    files.sort();
    let mut hasher = DefaultHasher::new();
    for file in files.iter().filter(|file| file.is_file()) {
        println!("cargo::rerun-if-changed={}", file.display());
        fs::read(file).expect("a readable source").hash(&mut hasher);
    }
    // No such file exists. A process that has loaded the helper finds it again by this name.
    let soname = format!("/proc/perfx/helper-{:016x}.so", hasher.finish());
    println!("cargo::rustc-env=PERFX_HELPER_SONAME={soname}");

    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("perfx-helper.so");
    let status = Command::new(env::var_os("RUSTC").expect("cargo sets it"))
        .args(FLAGS.split_whitespace())
        .arg(format!("-Clink-arg=-Wl,-soname,{soname}"))
        .arg(sources.join("lib.rs"))
        .arg("-o")
        .arg(&output)
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the helper does not compile");
    let image = fs::read(output).expect("rustc wrote it");
    assert!(
        !image.windows(PANIC_MARK.len()).any(|bytes| bytes == PANIC_MARK),
        "the helper must not be able to panic"
    );
}
