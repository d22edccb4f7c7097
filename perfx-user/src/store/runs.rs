//! The results that perfx keeps. Each is one file that appears whole or not at all, so concurrent
//! runs need no lock, and a killed one spoils nothing.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use perfx_results::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Saved;
use crate::input::read_text;
use crate::launch::{self, with_the_users_rights};
use crate::sys::stderr;

const MAX_FILES: usize = 500;
const MAX_BYTES: u64 = 128 << 20;
const PREFIX: &str = "result-";
const UNFINISHED: &str = ".unfinished-";
/// No perfx takes this long to write a file.
const ABANDONED: Duration = Duration::from_mins(10);

pub struct Store(PathBuf);

/// Enough of a result to tell whether it is the one.
#[derive(Deserialize)]
struct Label {
    kind: String,
    functions: Vec<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    calls: u64,
    #[serde(default)]
    file: String,
}

impl Store {
    /// Under sudo it is the invoking user's. No variable but `PERFX_STORE` moves it, since sudo drops them.
    pub fn locate(given: Option<&Path>) -> Self {
        let given = given
            .map(Path::to_owned)
            .or(std::env::var_os("PERFX_STORE").filter(|path| !path.is_empty()).map(PathBuf::from));
        Self(given.unwrap_or_else(|| launch::users_home().join(".local/state/perfx")))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A result that cannot be kept is still delivered, so this only warns.
    pub fn keep(&self, result: &(impl Serialize + Sync)) {
        if let Err(error) = with_the_users_rights(|| self.write(result)) {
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
        let mut file =
            tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.0).map_err(|error| error.kind())?;
        file.write_all(&bytes)?;
        file.as_file().sync_all()?;
        // It comes after the newest even if the clock has been set back.
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let serial = self.newest_first().first().map_or(now, |(newest, _)| now.max(newest.saturating_add(1)));
        file.persist(self.0.join(format!("{PREFIX}{serial}-{}.json", uuid::Uuid::new_v4().simple())))?;

        // Another perfx may remove any of these first.
        let mut total = 0;
        for (rank, (_, path)) in self.newest_first().into_iter().enumerate() {
            total += path.metadata().map_or(0, |file| file.len());
            if rank >= MAX_FILES || total > MAX_BYTES {
                let _ = fs::remove_file(path);
            }
        }
        let is_old = |file: &fs::DirEntry| {
            file.metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED))
        };
        for file in fs::read_dir(&self.0)?
            .flatten()
            .filter(|file| file.file_name().to_string_lossy().starts_with(UNFINISHED) && is_old(file))
        {
            let _ = fs::remove_file(file.path());
        }
        Ok(())
    }

    /// Only the files that perfx has named.
    fn newest_first(&self) -> Vec<(u128, PathBuf)> {
        let numbered = |file: fs::DirEntry| {
            let name = file.file_name().into_string().ok()?;
            let (serial, id) = name.strip_prefix(PREFIX)?.strip_suffix(".json")?.split_once('-')?;
            uuid::Uuid::try_parse(id).ok()?;
            Some((serial.parse().ok()?, file.path()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(numbered).collect();
        files.sort_by(|left, right| right.cmp(left));
        files
    }

    /// The latest wanted result that has calls of the function, with no other function in it unless it is
    /// a comparison. `is_wanted` gets the result's kind and the function's file.
    pub fn latest(
        &self,
        function: &str,
        is_wanted: impl Fn(&str, &str) -> bool + Sync,
    ) -> Result<Option<Saved>> {
        let names = [function.to_owned(), function.replacen(':', ".", 1)];
        let find = || {
            let holds_it = |(_, path): (u128, PathBuf)| {
                let text = read_text(&path, MAX_BYTES).ok()?;
                let label: Label = serde_json::from_str(&text).ok()?;
                let is_it = |one: &Named| names.contains(&one.name) && one.calls > 0;
                let found = label.functions.into_iter().find(is_it)?;
                is_wanted(&label.kind, &found.file).then_some((text, path))
            };
            Ok(self.newest_first().into_iter().find_map(holds_it))
        };
        let found = with_the_users_rights(find).map_err(|error| {
            Error::failure(format!("cannot read {}: {error}", self.0.display()), "set PERFX_STORE")
        })?;
        let Some((text, path)) = found else { return Ok(None) };
        let name = path.display().to_string();
        let mut json = super::parse::json(&text, &name)?;
        if json["kind"] != "comparison"
            && let Some(functions) =
                json.get_mut("functions").and_then(|list| list.as_array_mut()).filter(|list| list.len() > 1)
        {
            let is_it = |one: &serde_json::Value| names.iter().any(|name| one["name"] == *name);
            let kept: Vec<usize> = (0..functions.len()).filter(|&index| is_it(&functions[index])).collect();
            functions.retain(is_it);
            json["tree"] = serde_json::json!([]);
            // The timeline names functions by their places in the list.
            if let Some(calls) = json.pointer_mut("/timeline/calls").and_then(|calls| calls.as_array_mut()) {
                calls.retain_mut(|call| {
                    let place =
                        call["function"].as_u64().and_then(|old| kept.binary_search(&(old as usize)).ok());
                    place.map(|place| call["function"] = place.into()).is_some()
                });
            }
        }
        Saved::of(json, &name).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_results_make_room_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let (store, id) = (Store(folder.path().to_owned()), uuid::Uuid::nil().simple());
        let old = |serial: usize| folder.path().join(format!("{PREFIX}{serial}-{id}.json"));
        (0..MAX_FILES).for_each(|serial| fs::write(old(serial), "").unwrap());
        fs::write(folder.path().join("result-1-notes.json"), "").unwrap();
        let left_by_a_kill = fs::File::create(folder.path().join(format!("{UNFINISHED}x"))).unwrap();
        left_by_a_kill.set_modified(SystemTime::now() - 2 * ABANDONED).unwrap();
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
