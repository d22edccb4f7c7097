//! Packs the binary under test as a Debian package.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::paths;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Runs a command that must succeed, and returns its stdout.
fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Returns the highest N for which the binary uses a symbol of version `GLIBC_2.N`.
fn required_glibc_minor(binary: &[u8]) -> u32 {
    let minor =
        |text: &[u8]| str::from_utf8(text.strip_prefix(b"GLIBC_2.")?).ok()?.split('.').next()?.parse().ok();
    binary.split(|&byte| byte == 0).filter_map(minor).max().expect("the binary uses glibc")
}

/// Builds the package in `folder`, and returns its path.
pub fn build(folder: &Path) -> PathBuf {
    let tree = tempfile::tempdir().unwrap();
    let put = |path: &str, contents: &[u8]| {
        let file = tree.path().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, contents).unwrap();
        // The modes are set explicitly, so that they do not depend on the umask.
        for part in file.ancestors().take_while(|part| part.starts_with(&tree)) {
            let is_executable = part.is_dir() || path.starts_with("usr/bin/");
            fs::set_permissions(part, Permissions::from_mode(if is_executable { 0o755 } else { 0o644 }))
                .unwrap();
        }
        file
    };
    let printed = |arguments: &str| output(Command::new(paths::perfx()).args(arguments.split(' ')));
    let source = |path: &str| fs::read(paths::root().join(path)).unwrap();
    let binary = fs::read(paths::perfx()).unwrap();

    put("usr/bin/perfx", &binary);
    output(Command::new("gzip").arg("-9n").arg(put("usr/share/man/man1/perfx.1", &printed("man"))));
    put("usr/share/bash-completion/completions/perfx", &printed("completions bash"));
    put("usr/share/zsh/vendor-completions/_perfx", &printed("completions zsh"));
    put("usr/share/fish/vendor_completions.d/perfx.fish", &printed("completions fish"));
    put("usr/share/doc/perfx/copyright", &source("LICENSE"));
    for path in ["README.md", "CHANGELOG.md", "docs", "deploy"].into_iter().flat_map(paths::files_under) {
        let destination = if path.extension().is_some_and(|extension| extension == "service") {
            format!("lib/systemd/system/{}", path.file_name().unwrap().display())
        } else {
            format!("usr/share/doc/perfx/{}", path.display())
        };
        put(&destination, &source(path.to_str().unwrap()));
    }
    let control = format!(
        "Package: perfx\nVersion: {VERSION}\nArchitecture: amd64\nMaintainer: perfx developers\nSection: devel\n\
         Priority: optional\nInstalled-Size: {}\nDepends: libc6 (>= 2.{}), libgcc-s1\nSuggests: sudo\n\
         Description: times single calls of Python functions in a running process\n \
         It says where each call's time went, with no code change and no restart.\n",
        binary.len() / 1024,
        required_glibc_minor(&binary)
    );
    put("DEBIAN/control", control.as_bytes());

    let package = folder.join(format!("perfx_{VERSION}_amd64.deb"));
    output(
        Command::new("dpkg-deb")
            .args(["--root-owner-group", "-Zgzip", "--build"])
            .arg(tree.path())
            .arg(&package),
    );
    package
}
