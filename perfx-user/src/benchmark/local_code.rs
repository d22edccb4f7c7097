//! Finds the files to which a function's name refers in the current project, without importing them.
//!
//! Two projects can each have a function of the same name. `perfx baseline` and `perfx report` use this
//! module so that they do not mistake one project's stored result for the other's.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::launch::as_the_user;

/// Prints where a top-level module is. Its arguments are the module's name and the project's folder.
const FIND_MODULE: &str = "import sys
sys.path[:] = [folder for folder in sys.path if folder]
import importlib.util, json, os
name, root = sys.argv[1:]
sys.path[:] = [os.getcwd(), *sys.path, root, os.path.join(root, 'src')]
spec = importlib.util.find_spec(name)
print(json.dumps(list(spec.submodule_search_locations or [spec.origin] * spec.has_location)))";

/// Where the code that a function's name refers to lies, when the name is resolved from the current folder.
pub struct LocalCode {
    /// The first part of the function's name.
    module: String,
    /// The module's file or the package's folders, or for a script the project's folder.
    places: Vec<PathBuf>,
    /// Whether the module is `__main__` or cannot be imported from the current folder. The function may then
    /// be in any file of the project.
    is_script: bool,
}

fn is_project(folder: &Path) -> bool {
    ["pyproject.toml", "setup.py", ".git"].iter().any(|name| folder.join(name).exists())
}

fn find_module(module: &str, root: &Path, python: &Path) -> Option<Vec<PathBuf>> {
    let mut command = as_the_user(python);
    command.args(["-B", "-c", FIND_MODULE, module]).arg(root);
    let printed = command.stdin(Stdio::null()).output().ok()?.stdout;
    // Only the last line counts, since code that runs at the interpreter's start may have printed too.
    let found: Vec<PathBuf> = serde_json::from_str(str::from_utf8(&printed).ok()?.lines().last()?).ok()?;
    let places: Vec<PathBuf> = found.iter().filter_map(|place| place.canonicalize().ok()).collect();
    (!places.is_empty()).then_some(places)
}

impl LocalCode {
    /// Returns `None` if the function's module cannot be found and the current folder is in no project, as
    /// when a service is traced from a home folder.
    pub fn find(function: &str, python: &Path) -> Option<Self> {
        let here = std::env::current_dir().ok()?;
        let project = here.ancestors().find(|folder| is_project(folder));
        let module = function.split(['.', ':']).next()?.to_owned();
        if module != "__main__"
            && let Some(places) = find_module(&module, project.unwrap_or(&here), python)
        {
            return Some(Self { module, places, is_script: false });
        }
        Some(Self { module, places: vec![project?.to_owned()], is_script: true })
    }

    /// Returns whether the name is known to refer to local code: its module was found, or is `__main__`. If
    /// not, the name may belong to a service whose code is elsewhere.
    pub fn is_known_local(&self) -> bool {
        !self.is_script || self.module == "__main__"
    }

    /// Returns whether `file`, the source file that a stored result gives for the function, is local code to
    /// which the name can refer.
    pub fn contains_file(&self, file: &str) -> bool {
        if !Path::new(file).is_absolute() {
            return false;
        }
        let Ok(file) = Path::new(file).canonicalize() else { return false };
        if self.is_script {
            return file.ancestors().find(|folder| is_project(folder)) == Some(&self.places[0]);
        }
        self.places.iter().any(|place| file.starts_with(place) || self.may_export(place, &file))
    }

    /// Returns whether the module at `place` may have imported the function from `file`. That requires `file`
    /// to be under the folder that holds the module, and not in another project or another copy of the
    /// module.
    fn may_export(&self, place: &Path, file: &Path) -> bool {
        let Some(folder) = place.parent() else { return false };
        let Ok(rest) = file.strip_prefix(folder) else { return false };
        let is_another_copy =
            rest.iter().any(|part| Path::new(part).file_stem().is_some_and(|stem| *stem == *self.module));
        let is_in_another_project = file.ancestors().take_while(|above| *above != folder).any(is_project);
        !is_another_copy && !is_in_another_project
    }
}

impl fmt::Display for LocalCode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.places[0].display().fmt(formatter)
    }
}
