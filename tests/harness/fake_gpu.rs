//! Builds the synthetic GPU driver.

use std::process::Command;

use tempfile::TempDir;

use crate::paths;

pub const CUDA: &str = "libcuda.so.1";

/// The folder, and the path of the library in it. Any other name than CUDA's gives HIP's.
pub fn driver(name: &str) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let path = format!("{}/{name}", folder.path().display());
    let mut compiler = Command::new("cc");
    compiler
        .args(["-O2", "-pthread", "-shared", "-fPIC", "-s", "-o", &path])
        .args((name != CUDA).then_some("-DHIP"));
    assert!(compiler.arg(paths::root().join("tests/fakes/gpu_driver.c")).status().unwrap().success());
    (folder, path)
}
