//! An output file gets the right format and owner, and perfx says so if it cannot write one.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, chown, lchown, symlink};
use std::path::Path;

use perfx_tests::tracer::{self, Finished, Tracer, perfx};

use crate::support::assertions::assert_refused;
use crate::support::processes::start_service;
use crate::support::users::NOBODY;

fn arguments(pid: u32, flag: &str, path: &Path) -> String {
    format!("trace --pid {pid} --func service.first --duration 1ms {flag} {}", path.display())
}

fn write_to(pid: u32, path: &Path) -> Finished {
    tracer::run(&arguments(pid, "--output", path))
}

#[test]
fn the_extension_picks_the_format_unless_a_flag_does() {
    let workload = start_service();
    let folder = tempfile::tempdir().unwrap();
    for (flag, name, start) in
        [("", "a.json", "{"), ("", "a.txt", "Process"), ("--format console", "b.json", "Process")]
    {
        let path = folder.path().join(name);
        let finished = tracer::run(&arguments(workload.pid, &format!("{flag} --output"), &path));
        assert_eq!((finished.code, finished.stdout.as_str()), (Some(0), ""));
        assert!(fs::read_to_string(path).unwrap().starts_with(start));
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3, "no temporary file is left");
}

#[test]
fn under_sudo_files_belong_to_the_invoking_user() {
    let workload = start_service();
    let folder = tempfile::tempdir().unwrap();
    chown(&folder, Some(1234), None).unwrap();
    for flag in ["--output", "--calls"] {
        let path = folder.path().join(flag);
        let mut command = perfx(&arguments(workload.pid, flag, &path));
        assert_eq!(
            Tracer::spawn(command.env("SUDO_UID", "1234").env("SUDO_GID", "5678")).wait().code,
            Some(0)
        );
        let file = fs::metadata(path).unwrap();
        assert_eq!((file.uid(), file.gid()), (1234, 5678));
    }
}

#[test]
fn unwritable_files_are_found_before_tracing() {
    let workload = start_service();
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for path in [at("missing/a.json"), at("missing/"), folder.path().to_owned(), at(&"x".repeat(300))] {
        for flag in ["--output", "--calls"] {
            assert_refused(&tracer::run(&arguments(workload.pid, flag, &path)), &["cannot write", "fix:"]);
        }
    }
    let both = format!("--calls {} --output", at("./same").display());
    assert_refused(&tracer::run(&arguments(workload.pid, &both, &at("same"))), &["the same file"]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_result_that_cannot_be_saved_goes_to_stdout() {
    let workload = start_service();
    let folder = tempfile::tempdir().unwrap();
    let tracer = Tracer::attach(
        workload.pid,
        &format!("--func service.first --output {}/a.json", folder.path().display()),
    );
    folder.close().unwrap();
    let finished = tracer.stop();
    assert_eq!(finished.code, Some(3));
    assert!(finished.stdout.contains("perfx-result") && finished.stderr.contains("went to stdout"));
}

#[test]
fn only_the_users_own_links_are_followed() {
    let workload = start_service();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("file");
    let link = folder.path().join("link");
    fs::write(&file, "precious").unwrap();
    symlink("file", &link).unwrap();
    lchown(&link, Some(NOBODY), None).unwrap();
    assert_refused(&write_to(workload.pid, &link), &["another user"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");

    lchown(&link, Some(0), None).unwrap();
    assert_eq!(write_to(workload.pid, &link).code, Some(0));
    assert!(link.is_symlink() && fs::read_to_string(&file).unwrap().starts_with("Process"));
}

#[test]
fn devices_and_pipes_are_written_in_place() {
    let workload = start_service();
    let folder = tempfile::tempdir().unwrap();
    assert!(write_to(workload.pid, Path::new("/dev/fd/1")).stdout.starts_with("Process"));
    let pipe = folder.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    assert_refused(&write_to(workload.pid, &pipe), &["cannot write"]);
    assert!(fs::metadata(pipe).unwrap().file_type().is_fifo());
}
