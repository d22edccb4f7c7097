//! Finds imported modules by their names or files, and works out all the names by which a module is known.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::objects::{Heap, Object};
use super::runtime::Interpreter;
use crate::process::Pid;

/// The name under which a program's script runs.
pub const SCRIPT: &str = "__main__";
/// A loader sets `__file__` before the module's code runs, so only this many globals need to be searched.
const GLOBALS_SEARCHED_FOR_FILE: usize = 12;

/// A module, with the names and the file that selectors are matched against. Its code may not have run yet.
#[derive(Clone)]
pub struct PythonModule {
    pub globals: Object,
    /// The names by which a selector can reach it. The first is its `__name__`, or `__main__` for the script.
    pub names: Vec<String>,
    /// Its `__file__`, or an empty string if it has none.
    pub file: String,
}

impl PythonModule {
    pub fn read(heap: &Heap, globals: Object) -> Self {
        let text = |key| heap.string(heap.dict_item(globals, key)?);
        let file = text("__file__").unwrap_or_default();
        let names = match text("__name__") {
            // The script is also known by the name that `python -m` was given, and by its file's name.
            Some(name) if is_script(&name) => {
                let spec_name =
                    heap.dict_item(globals, "__spec__").and_then(|spec| heap.own_string(spec, "name"));
                let stem = Path::new(&file).file_stem().and_then(|stem| stem.to_str()).map(str::to_owned);
                let aliases = spec_name.into_iter().chain(stem).filter(|name| name != SCRIPT);
                std::iter::once(SCRIPT.to_owned()).chain(aliases).collect()
            }
            name => name.into_iter().collect(),
        };
        Self { globals, names, file }
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    /// Returns the name that its file implies, if a loader has given the module another name, as
    /// `mod_wsgi` and Airflow do.
    pub fn name_by_file(&self) -> Option<&str> {
        let own = self.names.first().filter(|own| *own != SCRIPT)?;
        importable_name(&self.file).filter(|&name| last_part(own) != name)
    }
}

/// Returns whether a module of this name is the script. A worker that multiprocessing spawns runs it as
/// `__mp_main__`.
pub fn is_script(module: &str) -> bool {
    module == SCRIPT || module == "__mp_main__"
}

pub fn last_part(dotted: &str) -> &str {
    dotted.rsplit('.').next().unwrap_or_default()
}

/// Returns the last part of the name under which `import` would find this file.
fn importable_name(file: &str) -> Option<&str> {
    let mut stems = file.rsplit('/').filter_map(|part| part.split('.').next());
    stems.find(|&stem| stem != "__init__").filter(|stem| !stem.is_empty())
}

/// Returns whether `file`, which is a path in process `pid`, is the file that the user has `given`. They
/// match if `file` ends with `given`, or if both are the same inode. A bare name such as `app.py` is not
/// matched against the end of a library's path.
pub fn is_given_file(given: &Path, pid: Pid, file: &str) -> bool {
    let ending: PathBuf = given.components().filter(|part| *part != Component::CurDir).collect();
    let is_library = file.contains("-packages/") || file.contains("/lib/python3");
    if Path::new(file).ends_with(&ending) && !(is_library && ending.components().count() == 1) {
        return true;
    }
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    Path::new(file).file_name() == given.file_name()
        && identity(given).is_some_and(|own| Some(own) == identity(&pid.resolve_path(file)))
}

/// Returns the module called `name`, and also the script (`__main__`) if the script is known by `name` too.
pub fn with_name(heap: &Heap, interpreter: &Interpreter, name: &str) -> Vec<Object> {
    let script = script(heap, interpreter).filter(|(_, script)| name != SCRIPT && script.is_called(name));
    heap.dict_item(interpreter.modules, name).into_iter().chain(script.map(|(main, _)| main)).collect()
}

pub fn script(heap: &Heap, interpreter: &Interpreter) -> Option<(Object, PythonModule)> {
    let main = heap.dict_item(interpreter.modules, SCRIPT)?;
    Some((main, PythonModule::read(heap, heap.instance_dict(main)?)))
}

/// Returns the modules whose files have the importable name `name`, whatever the modules are called.
pub fn with_file_name(heap: &Heap, interpreter: &Interpreter, name: &str) -> Vec<(Object, PythonModule)> {
    let imported: Vec<(String, Object)> =
        heap.with_string_keys(heap.dict_entries(interpreter.modules).unwrap_or_default()).collect();
    let known: HashSet<&str> = imported.iter().map(|(name, _)| name.as_str()).collect();
    // A module inside an imported package is named after its file, so most can be ruled out by their names.
    let may_fit = |own: &str| {
        own.rsplit_once('.').is_none_or(|(package, last)| last == name || !known.contains(package))
    };
    let listed = imported.iter().filter(|(own, _)| may_fit(own)).map(|&(_, module)| module);
    // A script that loads a file by hand need not put the module in `sys.modules`.
    let in_script = heap.dict_item(interpreter.modules, SCRIPT).map(|main| heap.own_entries(main));
    let unlisted = in_script.into_iter().flatten().map(|(_, value)| value);
    let mut seen = HashSet::new();
    let has_the_name = |&module: &Object| {
        let mut entries = heap.own_entries(module);
        entries.truncate(GLOBALS_SEARCHED_FOR_FILE);
        let file = heap.find_key(&entries, "__file__").and_then(|file| heap.string(file));
        file.is_some_and(|file| importable_name(&file) == Some(name))
    };
    listed
        .chain(unlisted.filter(|&value| heap.is_a(value, "module")))
        .filter(|&module| seen.insert(module))
        .filter(has_the_name)
        .filter_map(|module| Some((module, PythonModule::read(heap, heap.instance_dict(module)?))))
        .collect()
}

/// Returns the modules whose files have the importable name `name`, but to which a loader has given a
/// different `__name__`.
pub fn renamed_from(heap: &Heap, interpreter: &Interpreter, name: &str) -> Vec<(Object, PythonModule)> {
    let mut found = with_file_name(heap, interpreter, name);
    found.retain(|(_, module)| module.name_by_file().is_some());
    found
}

/// Returns every name by which any module is known, for suggestions in errors.
pub fn all_names(heap: &Heap, interpreter: &Interpreter) -> Vec<String> {
    let imported = heap
        .with_string_keys(heap.dict_entries(interpreter.modules).unwrap_or_default())
        .map(|(name, _)| name);
    imported.chain(script(heap, interpreter).into_iter().flat_map(|(_, script)| script.names)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_has_a_name_by_its_file_only_if_its_own_name_differs() {
        let by_file = |name: &str, file: &str| {
            let module =
                PythonModule { globals: Object(0), names: vec![name.to_owned()], file: file.to_owned() };
            module.name_by_file().map(str::to_owned)
        };
        assert_eq!(by_file("_mod_wsgi_0f3a", "/srv/site.wsgi").as_deref(), Some("site"));
        assert_eq!(by_file("plugin_7", "/srv/export/__init__.py").as_deref(), Some("export"));
        assert_eq!(by_file("shop.views", "/srv/shop/views.py"), None);
        assert_eq!(by_file("shop", "/srv/shop/__init__.py"), None);
        assert_eq!(by_file("_json", "/lib/_json.cpython-312-x86_64-linux-gnu.so"), None);
        assert_eq!(by_file("sys", ""), None);
    }
}
