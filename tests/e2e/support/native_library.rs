//! Builds and loads the shared library that the tests of native functions trace.

use std::process::Command;

use perfx_tests::python::Python;
use perfx_tests::workload::{self, Workload};
use tempfile::TempDir;

/// Compiles `workloads/native_library.c`. Returns its temporary folder, and the path of the library.
pub fn build_native_library() -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let path = format!("{}/libsample.so", folder.path().display());
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-pthread", "-shared", "-fPIC", "-s", "-fno-semantic-interposition", "-o", &path]);
    assert!(compiler.arg(workload::folder().join("native_library.c")).status().unwrap().success());
    (folder, path)
}

pub fn start_with_native_library(python: &Python, path: &str) -> Workload {
    let mut workload = Workload::start(python, "native_calls");
    workload.ask(&format!("native_calls.load('{path}')"));
    workload
}
