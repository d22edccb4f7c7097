//! Regenerates the manual's pictures from real traces of the example service.

mod terminal;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use perfx_tests::paths;
use perfx_tests::python::Python;
use perfx_tests::workload::Workload;

use crate::provision;
use crate::shell::{self, step};

const PYTHON_MINOR: u32 = 13;

const REPORT_OPTIONS: &str = "--duration 10s";

/// The live view's charts have a column for each second, so a shorter trace would leave them half empty.
const LIVE_VIEW_OPTIONS: &str = "--slower-than 50ms --duration 40s";

/// The README has room for this many lines of the report.
const SUMMARY_LINES: usize = 20;

pub fn run() -> Result<()> {
    provision::interpreter(PYTHON_MINOR)?;
    let flask = provision::flask(&Python::conda(PYTHON_MINOR))?;
    if !shell::is_root() {
        return shell::run_again_as_root("perfx loads eBPF programs");
    }
    // This may build perfx, which should be over before anything is measured.
    let perfx = paths::perfx();
    let service = start_service(&flask);

    let arguments = trace_arguments(service.pid, REPORT_OPTIONS);
    step(&format!("perfx {arguments}"));
    let report = shell::output(Command::new(perfx).args(arguments.split(' ')))?;
    write_picture("report.svg", &report)?;
    let summary = first_paragraphs(&report).context("the report's first paragraph is too long")?;
    ensure!(summary.contains("views.py:"), "the report does not open with the slow line:\n{report}");
    write_picture("report-summary.svg", summary)?;

    let arguments = trace_arguments(service.pid, LIVE_VIEW_OPTIONS);
    step(&format!("perfx {arguments}"));
    write_picture("live-view.svg", &terminal::capture_last_frame(perfx, &arguments)?)
}

/// Returns as many whole paragraphs as fit in [`SUMMARY_LINES`].
fn first_paragraphs(report: &str) -> Option<&str> {
    let starts = report.match_indices("\n\n").map(|(end, _)| &report[..end]);
    starts.take_while(|start| start.lines().count() <= SUMMARY_LINES).last()
}

/// Starts copies of examples/shop and Flask in /srv, so that the pictures show the same paths on any machine.
/// The copies are in a private mount namespace, which leaves the machine's own /srv untouched.
fn start_service(flask: &Path) -> Workload {
    let script = r#"mount -t tmpfs tmpfs /srv && cp -r shop "$1" /srv && cd /srv && exec "$0" -m shop"#;
    Workload::spawn(
        Command::new("unshare")
            .args(["--mount", "--propagation", "private", "sh", "-c", script])
            .arg(Python::conda(PYTHON_MINOR).executable)
            .arg(flask)
            .env("PYTHONPATH", "/srv/site-packages")
            .current_dir(paths::root().join("examples")),
    )
}

fn trace_arguments(pid: u32, options: &str) -> String {
    format!("trace --pid {pid} {options} --no-save")
}

/// Writes `text`, which may have ANSI styles, as an SVG in docs/images.
fn write_picture(name: &str, text: &str) -> Result<()> {
    for folder in [paths::root(), &paths::cache()] {
        let folder = folder.to_string_lossy();
        ensure!(!text.contains(&*folder), "{name} would show the path {folder}");
    }
    let style = anstyle_svg::Term::new().palette(anstyle_svg::WIN10_CONSOLE).min_width_px(680);
    let path = paths::root().join("docs/images").join(name);
    shell::write_atomically(&path, style.render_svg(text).as_bytes())?;
    println!("{}", path.display());
    Ok(())
}
