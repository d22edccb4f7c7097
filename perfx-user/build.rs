//! Compiles the hook engine's helper, which is embedded in the perfx binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const FLAGS: &str = "--edition=2024 --crate-type=cdylib --crate-name=perfx_helper -Cpanic=abort -Copt-level=3 \
    -Clto=fat -Ccodegen-units=1 -Cstrip=debuginfo -Clink-arg=-nostdlib -Clink-arg=-Wl,-Bsymbolic \
    -Clink-arg=-Wl,-z,nodelete -Clink-arg=-Wl,--build-id=none";
/// The symbol that the helper's panic handler calls. It is in the library only if a panic is reachable.
const PANIC_MARK: &[u8] = b"perfx_helper_can_panic";

/// Returns the files in `folder` and in all folders below it, except Python's caches of bytecode.
fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).expect("the helper's sources") {
        let path = entry.expect("a readable folder").path();
        if !path.is_dir() {
            files.push(path);
        } else if !path.ends_with("__pycache__") {
            files.extend(files_under(&path));
        }
    }
    files
}

fn main() {
    let sources = Path::new("../perfx-helper/src");
    // Watching the folder itself makes cargo notice a new file.
    println!("cargo::rerun-if-changed={}", sources.display());
    let mut files = files_under(sources);
    // These are the only files that the helper includes from outside its own folder.
    files.extend(files_under(Path::new("../perfx-common/src/hook")));
    files.push("../perfx-common/src/ring.rs".into());
    files.sort();
    let mut hasher = DefaultHasher::new();
    for file in &files {
        println!("cargo::rerun-if-changed={}", file.display());
        fs::read(file).expect("a readable source").hash(&mut hasher);
    }
    // The soname looks like a path, but no such file exists. `dlopen` matches it against the libraries that
    // are loaded, so a process that has this version of the helper finds it again by this name.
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
