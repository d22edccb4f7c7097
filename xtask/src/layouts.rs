//! Generates the table of CPython layouts from the releases' own headers.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use perfx_tests::depth::Depth;
use perfx_tests::paths;
use perfx_tests::python::{MINORS, Python};
use serde_json::{Map, Value, json};

use crate::{conda, shell};

const TABLE: &str = "perfx-user/src/cpython/layout/layouts.json";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Release {
    minor: u32,
    free_threaded: bool,
    patch: u32,
}

/// Writes one row for each run of patch releases that share a layout.
pub fn update() -> Result<()> {
    let releases: BTreeSet<Release> = conda::builds("python>=3.9")?
        .iter()
        .filter_map(|(version, build)| Release::parse(version, build))
        .collect();
    let mut rows: Vec<Value> = Vec::new();
    for release in releases {
        let Release { minor, free_threaded, patch } = release;
        let layout = measure(&release.headers()?)?;
        match rows.last_mut() {
            Some(row) if release.is_of(row) && row["layout"] == layout => row["last_patch"] = patch.into(),
            _ => rows.push(json!({
                "minor": minor, "free_threaded": free_threaded, "first_patch": patch, "last_patch": patch,
                "layout": layout
            })),
        }
    }
    let rows: Vec<String> = rows.iter().map(format_row).collect();
    shell::write_atomically(&paths::root().join(TABLE), format!("[\n{}\n]\n", rows.join(",\n")).as_bytes())
}

/// Compares the table with the headers of the interpreters that the tests run on.
pub fn check() -> Result<()> {
    let rows: Vec<Value> = serde_json::from_slice(&fs::read(paths::root().join(TABLE))?)?;
    for python in Python::all_at(Depth::Heavy).iter().chain([&Python::free_threaded()]) {
        let include = python.evaluate("__import__('sysconfig').get_path('include')");
        let patch: u32 = python.evaluate("sys.version_info.micro").parse()?;
        if !Path::new(&include).join("Python.h").exists() {
            perfx_tests::skip(&format!("{} has no headers in {include}", python.label));
            continue;
        }
        let release = Release { minor: python.minor, free_threaded: include.ends_with('t'), patch };
        let row =
            rows.iter().rfind(|row| release.is_of(row) && row["first_patch"].as_u64() <= Some(patch.into()));
        ensure!(
            row.map(|row| &row["layout"]) == Some(&measure(Path::new(&include))?),
            "{TABLE} differs from the headers of {}: run `cargo xtask layouts`",
            python.label
        );
    }
    Ok(())
}

impl Release {
    fn parse(version: &str, build: &str) -> Option<Self> {
        let (minor, patch) = version.strip_prefix("3.")?.split_once('.')?;
        let release = Self {
            minor: minor.parse().ok()?,
            free_threaded: build.ends_with('t'),
            patch: patch.parse().ok()?,
        };
        let is_supported =
            if release.free_threaded { release.minor == 14 } else { MINORS.contains(&release.minor) };
        is_supported.then_some(release)
    }

    fn is_of(self, row: &Value) -> bool {
        row["minor"] == self.minor && row["free_threaded"] == self.free_threaded
    }

    fn headers(self) -> Result<std::path::PathBuf> {
        let Self { minor, patch, .. } = self;
        let suffix = if self.free_threaded { "t" } else { "" };
        let folder = paths::cache().join(format!("headers/3.{minor}.{patch}{suffix}"));
        if !folder.exists() {
            shell::step(&format!("fetching the headers of 3.{minor}.{patch}{suffix}"));
            fs::create_dir_all(paths::cache().join("headers"))?;
            let scratch = tempfile::tempdir_in(paths::cache())?;
            let installed = scratch.path().join("python");
            let kept = scratch.path().join("kept");
            let build = if minor >= 13 { format!("cp3{minor}{suffix}") } else { "cpython".to_owned() };
            conda::create(&installed, &format!("--no-deps python==3.{minor}.{patch}=*_{build}"))?;
            fs::create_dir(&kept)?;
            fs::rename(installed.join("include"), kept.join("include"))?;
            fs::rename(kept, &folder)?;
        }
        Ok(folder.join(format!("include/python3.{minor}{suffix}")))
    }
}

/// Compiles and runs `layout_probe.c` against the headers in `include`, and parses its output.
fn measure(include: &Path) -> Result<Value> {
    let scratch = tempfile::tempdir()?;
    let probe = scratch.path().join("probe");
    shell::run(
        Command::new("cc")
            .args(["-w", "-I"])
            .arg(include)
            .arg("-I")
            .arg(include.join("internal"))
            .arg(paths::root().join("xtask/src/layout_probe.c"))
            .arg("-o")
            .arg(&probe),
    )?;
    let mut layout = json!({});
    for line in shell::output(&mut Command::new(probe))?.lines() {
        let (name, value) = line.split_once(' ').context("no value")?;
        let (group, field) = name.split_once('.').context("no group")?;
        layout[group][field] = value.parse::<i64>()?.into();
    }
    Ok(layout)
}

/// Formats a row with one line for each group, which keeps the table short and its diffs readable.
fn format_row(row: &Value) -> String {
    let groups = row["layout"].as_object().into_iter().flat_map(Map::iter);
    let groups: Vec<String> = groups.map(|(name, fields)| format!("    \"{name}\": {fields}")).collect();
    format!(
        "  {{\"minor\": {}, \"free_threaded\": {}, \"first_patch\": {}, \"last_patch\": {}, \"layout\": {{\n{}\n  }}}}",
        row["minor"],
        row["free_threaded"],
        row["first_patch"],
        row["last_patch"],
        groups.join(",\n")
    )
}
