//! The names that a module answers to, and the modules that answer to a name.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::heap::{Heap, Object};
use super::runtime::Interpreter;
use crate::process::Pid;

pub const SCRIPT: &str = "__main__";
/// A loader sets `__file__` before the module's code runs, so it is among this many first globals.
const LOADERS_GLOBALS: usize = 12;

/// A module as the selectors see it. Its code may be yet to run.
#[derive(Clone)]
pub struct Module {
    pub globals: Object,
    /// Its `__name__` comes first, or `__main__` if it is the script.
    pub names: Vec<String>,
    /// Empty if it has none.
    pub file: String,
}

impl Module {
    pub fn read(heap: &Heap, globals: Object) -> Self {
        let text = |key| heap.text(heap.item(globals, key)?);
        let file = text("__file__").unwrap_or_default();
        let names = match text("__name__") {
            Some(name) if is_script(&name) => {
                let under_dash_m =
                    heap.item(globals, "__spec__").and_then(|spec| heap.own_text(spec, "name"));
                let stem = Path::new(&file).file_stem().and_then(|stem| stem.to_str()).map(str::to_owned);
                let aliases = under_dash_m.into_iter().chain(stem).filter(|name| name != SCRIPT);
                std::iter::once(SCRIPT.to_owned()).chain(aliases).collect()
            }
            name => name.into_iter().collect(),
        };
        Self { globals, names, file }
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    /// The name of its file, if a loader has given the module another, as `mod_wsgi` and Airflow do.
    pub fn name_by_file(&self) -> Option<&str> {
        let own = self.names.first().filter(|own| *own != SCRIPT)?;
        importable_name(&self.file).filter(|&name| last_part(own) != name)
    }
}

/// A worker that multiprocessing spawns runs the script under the second name.
pub fn is_script(module: &str) -> bool {
    module == SCRIPT || module == "__mp_main__"
}

pub fn last_part(dotted: &str) -> &str {
    dotted.rsplit('.').next().unwrap_or_default()
}

/// The last part of the name under which `import` would find this file.
fn importable_name(file: &str) -> Option<&str> {
    let mut stems = file.rsplit('/').filter_map(|part| part.split('.').next());
    stems.find(|&stem| stem != "__init__").filter(|stem| !stem.is_empty())
}

/// Whether `file`, as process `pid` names it, is the one that the user has `given`: the very file, or
/// one whose path ends alike. A bare `app.py` does not mean a library's.
pub fn is_file(given: &Path, pid: Pid, file: &str) -> bool {
    let ending: PathBuf = given.components().filter(|part| *part != Component::CurDir).collect();
    let is_library = file.contains("-packages/") || file.contains("/lib/python3");
    if Path::new(file).ends_with(&ending) && !(is_library && ending.components().count() == 1) {
        return true;
    }
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    Path::new(file).file_name() == given.file_name()
        && identity(given).is_some_and(|own| Some(own) == identity(&pid.file_named(file)))
}

/// The module called `name`, and the script if that is its name too.
pub fn named(heap: &Heap, interpreter: &Interpreter, name: &str) -> Vec<Object> {
    let script = script(heap, interpreter).filter(|(_, script)| name != SCRIPT && script.is_called(name));
    heap.item(interpreter.modules, name).into_iter().chain(script.map(|(main, _)| main)).collect()
}

pub fn script(heap: &Heap, interpreter: &Interpreter) -> Option<(Object, Module)> {
    let main = heap.item(interpreter.modules, SCRIPT)?;
    Some((main, Module::read(heap, heap.instance_dict(main)?)))
}

/// The modules whose files have the importable name `name`, whatever the modules are called.
pub fn with_file_name(heap: &Heap, interpreter: &Interpreter, name: &str) -> Vec<(Object, Module)> {
    let imported: Vec<(String, Object)> =
        heap.named(heap.entries(interpreter.modules).unwrap_or_default()).collect();
    let known: HashSet<&str> = imported.iter().map(|(name, _)| name.as_str()).collect();
    // Most modules are in packages, under the names of their files, so their files need not be read.
    let may_fit = |own: &str| {
        own.rsplit_once('.').is_none_or(|(package, last)| last == name || !known.contains(package))
    };
    let listed = imported.iter().filter(|(own, _)| may_fit(own)).map(|&(_, module)| module);
    // A script that loads a file by hand need not put the module in `sys.modules`.
    let in_script = heap.item(interpreter.modules, SCRIPT).map(|main| heap.own_entries(main));
    let unlisted = in_script.into_iter().flatten().map(|(_, value)| value);
    let mut seen = HashSet::new();
    let has_the_name = |&module: &Object| {
        let mut entries = heap.own_entries(module);
        entries.truncate(LOADERS_GLOBALS);
        let file = heap.find(&entries, "__file__").and_then(|file| heap.text(file));
        file.is_some_and(|file| importable_name(&file) == Some(name))
    };
    listed
        .chain(unlisted.filter(|&value| heap.is_a(value, "module")))
        .filter(|&module| seen.insert(module))
        .filter(has_the_name)
        .filter_map(|module| Some((module, Module::read(heap, heap.instance_dict(module)?))))
        .collect()
}

/// The modules that a loader has made of a file with the importable name `name`, under other names.
pub fn renamed_from(heap: &Heap, interpreter: &Interpreter, name: &str) -> Vec<(Object, Module)> {
    let mut found = with_file_name(heap, interpreter, name);
    found.retain(|(_, module)| module.name_by_file().is_some());
    found
}

/// Every name by which a module is known, for suggestions.
pub fn all_names(heap: &Heap, interpreter: &Interpreter) -> Vec<String> {
    let imported = heap.named(heap.entries(interpreter.modules).unwrap_or_default()).map(|(name, _)| name);
    imported.chain(script(heap, interpreter).into_iter().flat_map(|(_, script)| script.names)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_module_that_is_not_called_after_its_file_answers_to_that() {
        let by_file = |name: &str, file: &str| {
            let module = Module { globals: Object(0), names: vec![name.to_owned()], file: file.to_owned() };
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
