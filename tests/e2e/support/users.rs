//! Runs programs as a user other than root.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use perfx_tests::{paths, workload};
use tempfile::TempDir;

pub const NOBODY: u32 = 65_534;

/// Makes a folder that any user can read, with the binary and two workloads in it.
pub fn public_copy() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(paths::perfx(), folder.path().join("perfx")).unwrap();
    for file in ["driver.py", "service.py"] {
        fs::copy(workload::folder().join(file), folder.path().join(file)).unwrap();
    }
    folder
}

/// Makes a command that runs `program` as a user who has only these `capabilities`.
pub fn as_user(user: u32, capabilities: &str, program: &Path) -> Command {
    let mut command = Command::new("setpriv");
    command.args([format!("--reuid={user}"), format!("--regid={user}")]).arg("--clear-groups");
    command
        .args([format!("--inh-caps=-all{capabilities}"), format!("--ambient-caps=-all{capabilities}")])
        .arg(program);
    command
}
