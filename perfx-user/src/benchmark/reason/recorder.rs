//! Collects what is measured on one side into a profile, under the names that the working tree has.

use std::collections::HashMap;
use std::fs::OpenOptions;
use std::io::{self, Read as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

use perfx_results::analysis::reason::{Function, Profile};

use crate::process::Pid;
use crate::sys::users::with_the_users_rights;

const MAX_NAME_CHARACTERS: usize = 300;
const MAX_FILE_CHARACTERS: usize = 1_000;
const MAX_SOURCE_BYTES: u64 = 2 << 20;
const MAX_BYTES_OF_ALL_SOURCES: usize = 32 << 20;

pub struct Recorder<'a> {
    pub profile: Profile,
    original: &'a dyn Fn(&str) -> String,
    /// The name in the working tree of each file, by the name that the worker has for it.
    files: HashMap<String, String>,
}

/// The worker's code can give a function any name.
fn clipped(text: &str, characters: usize) -> String {
    text.chars().take(characters).collect()
}

fn read_source(path: &Path) -> io::Result<String> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let mut bytes = Vec::new();
    if file.metadata()?.is_file() {
        file.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl<'a> Recorder<'a> {
    pub fn new(original: &'a dyn Fn(&str) -> String) -> Self {
        Self { profile: Profile::default(), original, files: HashMap::new() }
    }

    /// Returns the function's index in the profile. `file` is empty for a native function.
    pub fn add_function(&mut self, name: &str, file: &str, first_line: u32) -> usize {
        let is_on_disk = !file.is_empty() && !file.starts_with('<');
        let file = clipped(file, MAX_FILE_CHARACTERS);
        let file = if is_on_disk {
            self.files.entry(file).or_insert_with_key(|file| (self.original)(file)).clone()
        } else {
            file
        };
        self.profile.add_function(Function { name: clipped(name, MAX_NAME_CHARACTERS), file, first_line })
    }

    /// Notes the module that has a function. Generated code can be in any, so its file says nothing.
    pub fn set_module(&mut self, function: usize, module: &str) {
        let file = &self.profile.functions[function].file;
        if !module.is_empty() && !file.is_empty() && !file.starts_with('<') {
            self.profile.modules.entry(file.clone()).or_insert_with(|| clipped(module, MAX_NAME_CHARACTERS));
        }
    }

    /// Adds the sources. The worker chooses which files those are, so they are read with its user's rights.
    pub fn finish(mut self, worker: Pid) -> Profile {
        let folder = worker.path("cwd").read_link().unwrap_or_default();
        let files: Vec<(PathBuf, String)> =
            self.files.into_iter().map(|(file, original)| (folder.join(file), original)).collect();
        let sources = with_the_users_rights(|| {
            let mut sources = HashMap::new();
            let mut total_bytes = 0;
            for (path, original) in files {
                let Ok(text) = read_source(&path) else { continue };
                total_bytes += text.len();
                if total_bytes > MAX_BYTES_OF_ALL_SOURCES {
                    break;
                }
                sources.insert(original, text.lines().map(str::to_owned).collect());
            }
            Ok(sources)
        });
        self.profile.sources = sources.unwrap_or_default();
        self.profile
    }
}
