//! Fetches Debian packages from the mirror that apt is set to use. apt runs with a temporary source list, and
//! the packages are only unpacked, so nothing on the system changes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::shell;

const KEYS: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The package lists of some Debian suites, in a temporary folder.
pub struct Release {
    scratch: TempDir,
}

impl Release {
    pub fn open(suites: &[&str]) -> Result<Self> {
        Self::of_kind("deb", suites)
    }

    /// Unpacks the upstream sources of a package into `folder`.
    pub fn unpack_source(suite: &str, package: &str, folder: &Path) -> Result<()> {
        let release = Self::of_kind("deb-src", &[suite])?;
        let fetch = ["-qq", "source", "--download-only", package];
        shell::run(release.apt("apt-get").args(fetch).current_dir(&release.scratch))?;
        let is_original = |file: &PathBuf| {
            file.to_string_lossy().contains(".orig.tar") && file.extension().is_some_and(|end| end != "asc")
        };
        let mut files = fs::read_dir(&release.scratch)?.flatten().map(|file| file.path());
        let archive = files.find(is_original).context("the package has no original sources")?;
        shell::run(Command::new("tar").args(["--strip-components=1", "-xf"]).arg(archive).current_dir(folder))
    }

    fn of_kind(kind: &str, suites: &[&str]) -> Result<Self> {
        let known = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
        let mirrors = shell::output(Command::new("apt-get").args(known))?;
        let source = |suite: &&str| {
            let archive = if suite.ends_with("-security") { "/debian-security/" } else { "/debian/" };
            let mirror = mirrors.lines().find(|mirror| mirror.ends_with(archive));
            let mirror = mirror.with_context(|| format!("apt knows no mirror for Debian's {suite}"))?;
            Ok(format!("{kind} [signed-by={KEYS}] {mirror} {suite} main\n"))
        };
        let sources = suites.iter().map(source).collect::<Result<String>>()?;
        let scratch = tempfile::tempdir()?;
        let at = scratch.path().display();
        fs::create_dir_all(scratch.path().join("lists/partial"))?;
        fs::write(scratch.path().join("sources.list"), sources)?;
        let settings = format!(
            r#"
            Dir::Etc::SourceList "{at}/sources.list";
            Dir::Etc::SourceParts "-";
            Dir::State::Lists "{at}/lists";
            Dir::State::Status "/dev/null";
            Dir::Cache "{at}";
            Dir::Cache::pkgcache "packages.bin";
            APT::Sandbox::User "root";
            APT::Install-Recommends "false";
            Acquire::Languages "none";
            Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
            #clear APT::Update;
            "#
        );
        fs::write(scratch.path().join("apt.conf"), settings)?;
        let release = Self { scratch };
        shell::run(release.apt("apt-get").args(["-qq", "update"]))?;
        Ok(release)
    }

    fn apt(&self, program: &str) -> Command {
        let mut apt = Command::new(program);
        apt.arg("-c").arg(self.scratch.path().join("apt.conf"));
        apt
    }

    /// Lists the packages that `package` depends on directly.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let listed = shell::output(self.apt("apt-cache").args(["depends", "--important", package]))?;
        Ok(listed.lines().filter_map(|line| line.trim().strip_prefix("Depends: ")).map(Into::into).collect())
    }

    /// Lists these packages, and all that installing them would bring.
    pub fn closure(&self, packages: &[String]) -> Result<Vec<String>> {
        let plan = shell::output(self.apt("apt-get").args(["--simulate", "install"]).args(packages))?;
        let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        Ok(names.map(Into::into).collect())
    }

    /// Downloads the packages. The files are deleted when `self` is dropped.
    pub fn download(&self, packages: &[impl AsRef<str>]) -> Result<Vec<PathBuf>> {
        let folder = tempfile::tempdir_in(&self.scratch)?.keep();
        let names = packages.iter().map(AsRef::as_ref);
        shell::run(self.apt("apt-get").args(["-qq", "download"]).args(names).current_dir(&folder))?;
        fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect()
    }

    pub fn unpack(&self, packages: &[impl AsRef<str>], folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        let files = self.download(packages)?;
        files.iter().try_for_each(|file| shell::run(Command::new("dpkg").arg("-x").arg(file).arg(folder)))
    }
}
