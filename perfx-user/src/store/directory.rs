//! The directory in which perfx keeps its results. Each result is one file that appears whole or not at all,
//! so concurrent runs need no lock, and a run that is killed damages nothing.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use perfx_host::input::read_text;
use perfx_results::error::{Error, Result};
use perfx_results::model::{Report, ReportKind};
use serde::{Deserialize, Serialize};

use super::file::ResultFile;
use super::parse;
use crate::launch::users_home;
use crate::output::stderr;
use crate::sys::users::with_the_users_rights;

const MAX_FILES: usize = 500;
const MAX_BYTES: u64 = 128 << 20;
/// A result's file is named `result-SERIAL-UUID.json`. A newer result has a higher serial number.
const RESULT_PREFIX: &str = "result-";
const UNFINISHED_PREFIX: &str = ".unfinished-";
/// An unfinished file of this age was left by a perfx that was killed, since writing a result never takes
/// this long.
const ABANDONED_AFTER: Duration = Duration::from_mins(10);

pub struct Store(PathBuf);

/// The few keys that tell whether a stored result is the one that is wanted.
#[derive(Deserialize)]
struct Preview {
    kind: ReportKind,
    functions: Vec<FunctionPreview>,
}

#[derive(Deserialize)]
struct FunctionPreview {
    name: String,
    calls: u64,
    #[serde(default)]
    file: String,
}

impl Store {
    /// Finds the store: the `given` folder, or else `PERFX_STORE`, or else a folder in the user's home. Under
    /// sudo, that user is the one who invoked sudo. The XDG variables are ignored, since sudo drops them.
    pub fn locate(given: Option<&Path>) -> Self {
        if let Some(path) = given {
            return Self(path.to_owned());
        }
        match std::env::var_os("PERFX_STORE") {
            Some(path) if !path.is_empty() => Self(path.into()),
            _ => Self(users_home().join(".local/state/perfx")),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Stores a result. A failure is only a warning, since the result is still delivered.
    pub fn save(&self, report: &Report) {
        if let Err(error) = with_the_users_rights(|| self.write(report)) {
            stderr::warn(&format!(
                "the result is not kept in {}: {error}. Set PERFX_STORE, or give --no-save",
                self.0.display()
            ));
        }
    }

    fn write(&self, result: &impl Serialize) -> io::Result<()> {
        let bytes = serde_json::to_vec(result)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        // Only the error's kind is kept, since its text has the temporary file's random name.
        let mut file = tempfile::Builder::new()
            .prefix(UNFINISHED_PREFIX)
            .tempfile_in(&self.0)
            .map_err(|error| error.kind())?;
        file.write_all(&bytes)?;
        file.as_file().sync_all()?;
        let name = format!("{RESULT_PREFIX}{}-{}.json", self.next_serial(), uuid::Uuid::new_v4().simple());
        let path = self.0.join(name);
        file.persist(&path)?;
        tracing::debug!("stored the result as {}", path.display());
        self.remove_oldest();
        self.remove_abandoned()
    }

    /// Returns the serial number for a new result. It is the time in nanoseconds, but is always above the
    /// newest result's number, even if the clock has been set back.
    fn next_serial(&self) -> u128 {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        self.newest_first().first().map_or(now, |(newest, _)| now.max(newest.saturating_add(1)))
    }

    /// Removes the results that lie beyond the limits. Errors are ignored, since another perfx may remove
    /// them first.
    fn remove_oldest(&self) {
        let mut total_bytes = 0;
        for (rank, (_, path)) in self.newest_first().into_iter().enumerate() {
            total_bytes += path.metadata().map_or(0, |file| file.len());
            if rank >= MAX_FILES || total_bytes > MAX_BYTES {
                tracing::debug!("removing {} to make room in the store", path.display());
                let _ = fs::remove_file(path);
            }
        }
    }

    fn remove_abandoned(&self) -> io::Result<()> {
        for file in fs::read_dir(&self.0)?.flatten() {
            if file.file_name().to_string_lossy().starts_with(UNFINISHED_PREFIX)
                && let Ok(modified) = file.metadata().and_then(|file| file.modified())
                && modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
            {
                let _ = fs::remove_file(file.path());
            }
        }
        Ok(())
    }

    /// Lists each result's serial number and path. A file that perfx did not name is left out.
    fn newest_first(&self) -> Vec<(u128, PathBuf)> {
        let with_serial = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            let (serial, id) = name.strip_prefix(RESULT_PREFIX)?.strip_suffix(".json")?.split_once('-')?;
            uuid::Uuid::try_parse(id).ok()?;
            Some((serial.parse().ok()?, file.path()))
        };
        let Ok(entries) = fs::read_dir(&self.0) else { return Vec::new() };
        let mut files: Vec<_> = entries.flatten().filter_map(with_serial).collect();
        files.sort_by(|left, right| right.cmp(left));
        files
    }

    /// Returns the latest result that has calls of `function` and that `is_wanted` accepts. `is_wanted` gets
    /// the result's kind and the function's source file. All other functions are removed from the returned
    /// result, unless it is a comparison.
    pub fn latest(
        &self,
        function: &str,
        is_wanted: impl Fn(ReportKind, &str) -> bool + Sync,
    ) -> Result<Option<ResultFile>> {
        let dotted = function.replacen(':', ".", 1);
        let is_the_function = |name: &str| name == function || name == dotted;
        let read_if_wanted = |(_, path): (u128, PathBuf)| {
            let text = read_text(&path, MAX_BYTES).ok()?;
            let preview: Preview = serde_json::from_str(&text).ok()?;
            let found = preview.functions.iter().find(|one| is_the_function(&one.name) && one.calls > 0)?;
            is_wanted(preview.kind, &found.file).then_some((text, path))
        };
        let found = with_the_users_rights(|| Ok(self.newest_first().into_iter().find_map(read_if_wanted)));
        let found = found.map_err(|error| {
            Error::failure(format!("cannot read {}: {error}", self.0.display()), "set PERFX_STORE")
                .with_source(error)
        })?;
        let Some((text, path)) = found else { return Ok(None) };
        let name = path.display().to_string();
        tracing::debug!("the latest stored result of {function} is {name}");
        let mut file = ResultFile::from_json(parse::json(&text, &name)?, None, &name)?;
        if file.report.retain_functions(is_the_function) {
            file.original_json = None;
        }
        if let Report::Benchmark(run) = &mut file.report
            && !run.unmeasured.is_empty()
        {
            // These rows are about the other benchmarks of the function's suite.
            run.unmeasured.clear();
            file.original_json = None;
        }
        Ok(Some(file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_results_make_room_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store(folder.path().to_owned());
        let id = uuid::Uuid::nil().simple();
        let old = |serial: usize| folder.path().join(format!("{RESULT_PREFIX}{serial}-{id}.json"));
        (0..MAX_FILES).for_each(|serial| fs::write(old(serial), "").unwrap());
        fs::write(folder.path().join("result-1-notes.json"), "").unwrap();
        let left_by_a_kill = fs::File::create(folder.path().join(format!("{UNFINISHED_PREFIX}x"))).unwrap();
        left_by_a_kill.set_modified(SystemTime::now() - 2 * ABANDONED_AFTER).unwrap();
        store.write(&1).unwrap();
        assert_eq!(
            (old(0).exists(), old(1).exists(), fs::read_dir(&folder).unwrap().count()),
            (false, true, MAX_FILES + 1)
        );

        fs::File::options().write(true).open(old(MAX_FILES - 3)).unwrap().set_len(MAX_BYTES).unwrap();
        store.write(&2).unwrap();
        assert_eq!(store.newest_first().len(), 4);
    }
}
