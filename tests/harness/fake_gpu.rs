//! Builds the fake GPU driver in `tests/fakes/gpu_driver.c`.

use std::process::Command;

use tempfile::TempDir;

use crate::paths;

pub const CUDA: &str = "libcuda.so.1";

/// Compiles the driver as a library called `name`. If the name is not [`CUDA`], the library has HIP's
/// functions. Returns its temporary folder, and the path of the library.
pub fn driver(name: &str) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let path = format!("{}/{name}", folder.path().display());
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-pthread", "-shared", "-fPIC", "-s", "-o", &path]);
    if name != CUDA {
        compiler.arg("-DHIP");
    }
    assert!(compiler.arg(paths::root().join("tests/fakes/gpu_driver.c")).status().unwrap().success());
    (folder, path)
}
