//! `perfx report` prints a result file, or a function's latest stored result, in any output format.

use std::path::Path;

use perfx_results::error::{Error, Result};
use perfx_results::report::{Contents, ReportFormat};

use crate::benchmark::local_code::LocalCode;
use crate::benchmark::subject::find_python;
use crate::cli::ReportOptions;
use crate::commands::delivery::Delivery;
use crate::cpython::Selector;
use crate::output::stderr;
use crate::store::{ResultFile, Store};

pub fn report(options: &ReportOptions) -> Result<()> {
    let file = find_result(&options.what)?;
    let delivery = Delivery::for_files(
        &options.output,
        ReportFormat::Json,
        Contents::of(&file.report),
        &[&options.what],
    )?;
    delivery.deliver_file(&file)
}

/// Reads the file of this name if there is one, and otherwise looks in the store for a function of this name.
fn find_result(what: &Path) -> Result<ResultFile> {
    if what.exists() && !what.is_dir() {
        return ResultFile::read(what);
    }
    let name = what.to_string_lossy();
    let store = Store::locate(None);
    // A suite's benchmark has its file in its name, which `stored_name` would remove.
    if name.contains("::")
        && let Some(stored) = store.latest(&name, |_, _| true)?
    {
        return Ok(stored);
    }
    if let Some(stored) = latest_preferring_this_project(&store, &stored_name(&name))? {
        return Ok(stored);
    }
    // If the name looks like a path, the error from reading that path is more useful than the one below.
    if what.exists() || name.contains('/') || what.extension().is_some_and(|extension| extension == "json") {
        return ResultFile::read(what);
    }
    Err(Error::refusal(
        format!(
            "{name} is no file, and {} holds no result with calls of such a function",
            store.path().display()
        ),
        "trace or benchmark it first, and use the name that the result shows",
    ))
}

/// Returns the name under which results list a function. The user may have typed the name with a file in
/// front, or with parentheses after it, and both are removed.
pub fn stored_name(typed: &str) -> String {
    match typed.parse::<Selector>() {
        Ok(selector) if selector.file.is_some() || typed.ends_with(')') => selector.name,
        _ => typed.to_owned(),
    }
}

/// Returns the latest result of the function of this name in the current project. If there is none, returns
/// the latest whose source file lies elsewhere, since the same code has other paths in a container.
fn latest_preferring_this_project(store: &Store, function: &str) -> Result<Option<ResultFile>> {
    let Some(latest) = store.latest(function, |_, _| true)? else { return Ok(None) };
    let Some(local) = LocalCode::find(function, &find_python(None)) else { return Ok(Some(latest)) };
    let file = latest.first_source_file();
    if local.contains_file(file) {
        return Ok(Some(latest));
    }
    let Some(own) = store.latest(function, |_, file| local.contains_file(file))? else {
        if local.is_known_local() {
            stderr::warn(&format!(
                "this result is of the {function} in {file}, and not of the one in {local}"
            ));
        }
        return Ok(Some(latest));
    };
    stderr::say(&format!(
        "perfx: a newer result is of the {function} in {file}; run perfx outside this project to get that one"
    ));
    Ok(Some(own))
}
