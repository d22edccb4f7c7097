//! Parses `--func`, which names Python functions.

use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use crate::cpython::modules::{PythonModule, is_given_file};
use crate::process::Pid;

const MAX_PARTS: usize = 32;

/// The name of a function or a glob for several, such as `pkg.mod.fn`, `pkg.mod:Class.method`,
/// `pkg/mod.py::Class::method` or `pkg.mod.*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    /// The dotted form, which names the function in results.
    pub name: String,
    /// The parts of the dotted form, without any `<locals>`.
    parts: Vec<String>,
    /// How many of the parts name the module, if a colon has said so.
    module_parts: Option<usize>,
    /// The module's file, if the selector names the module by its file.
    pub file: Option<PathBuf>,
}

impl Selector {
    pub fn is_glob(&self) -> bool {
        self.name.contains(['*', '?'])
    }

    /// Returns the dotted form without any `<locals>`.
    pub fn path(&self) -> String {
        self.parts.join(".")
    }

    /// Returns the path up to its first wildcard.
    pub fn fixed_start(&self) -> String {
        self.path().split(['*', '?']).next().unwrap_or_default().to_owned()
    }

    /// Returns the name that the function's code most likely has.
    pub fn code_name(&self) -> &str {
        let is_accessor =
            |part: &&String| ["getter", "setter", "deleter", "fget", "fset", "fdel"].contains(&part.as_str());
        self.parts.iter().rfind(|part| !is_accessor(part)).map_or("", String::as_str)
    }

    /// Returns the last part of the file's path, if the selector names a file.
    pub fn file_name(&self) -> Option<String> {
        Some(self.file.as_ref()?.file_name()?.to_string_lossy().into_owned())
    }

    /// Returns false if the selector names a file, and `file` in process `pid` is a different one.
    pub fn allows_file(&self, pid: Pid, file: &str) -> bool {
        self.file.as_ref().is_none_or(|given| is_given_file(given, pid, file))
    }

    /// Returns whether the selector's path goes through `module`.
    pub fn leads_through(&self, pid: Pid, module: &PythonModule) -> bool {
        let path = self.path();
        module.names.iter().any(|name| path.starts_with(&format!("{name}.")))
            && self.allows_file(pid, &module.file)
    }

    /// Returns each way to split this into a module's name and a path in that module, the longest module
    /// first.
    pub fn splits(&self) -> impl Iterator<Item = (String, &[String])> {
        let positions = self.module_parts.map_or(1..self.parts.len(), |parts| parts..parts + 1);
        positions.rev().map(|split| (self.parts[..split].join("."), &self.parts[split..]))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "write it as pkg.mod.fn, pkg.mod:Class.method or pkg/mod.py:fn";
        let text = normalize(text);
        let (module, path) = match text.split_once(':') {
            Some((module, path)) => (Some(module), path),
            None => (None, &*text),
        };
        let file = module.filter(|module| module.strip_suffix(".py").is_some()).map(PathBuf::from);
        if file.is_some() && path.starts_with(|first: char| first.is_ascii_digit()) {
            return Err(format!("this names lines, not a function; trace them with --block {text}"));
        }
        let is_name = |part: &String| !part.is_empty() && !part.contains([':', '/', '(', ')', ',', ' ']);
        let split = |dotted: &str| -> Vec<String> {
            dotted.split('.').filter(|&part| part != "<locals>").map(str::to_owned).collect()
        };
        let module = match &file {
            Some(file) => Some(module_of_file(file).join(".")),
            None => module.map(str::to_owned),
        };
        let name = match &module {
            Some(module) => format!("{module}.{path}"),
            None => path.to_owned(),
        };
        let parts = split(&name);
        if !parts.iter().all(is_name) || parts.len() > MAX_PARTS {
            return Err(format!("this is not a function's name; {FORMS}"));
        }
        let module_parts = module.map(|module| split(&module).len());
        if parts.len() <= module_parts.unwrap_or(1) && !text.contains('*') {
            return Err(format!(
                "the module or the function is missing; {FORMS}. A script's own module is __main__"
            ));
        }
        Ok(Self { name, parts, module_parts, file })
    }
}

/// Drops the arguments of a call such as `app.f(x)`, and turns a test id such as `a.py::C::m` into
/// `a.py:C.m`.
fn normalize(text: &str) -> String {
    let mut text = text.trim();
    if let Some((name, _arguments)) = text.strip_suffix(')').and_then(|call| call.split_once('(')) {
        text = name;
    }
    let is_first_colon_double = text.find("::") == text.find(':');
    let text = if is_first_colon_double { text.replacen("::", ":", 1) } else { text.to_owned() };
    text.replace("::", ".")
}

/// Returns the parts of the module name that stands for a file in results. The file's folders are included
/// only if they could all be packages.
fn module_of_file(file: &Path) -> Vec<String> {
    let stem = file.with_extension("");
    let parts = stem.components().filter(|part| *part != Component::CurDir);
    let mut parts: Vec<String> = parts.map(|part| part.as_os_str().to_string_lossy().into_owned()).collect();
    parts.pop_if(|last| last == "__init__");
    let is_identifier = |part: &String| part.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    if !parts.iter().all(is_identifier) {
        parts.drain(..parts.len() - 1);
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::Selector;

    fn splits(text: &str) -> Vec<String> {
        let selector: Selector = text.parse().unwrap();
        selector.splits().map(|(module, path)| format!("{module}:{}", path.join("."))).collect()
    }

    #[test]
    fn a_colon_fixes_where_the_module_ends() {
        assert_eq!(splits("a.b.C.m"), ["a.b.C:m", "a.b:C.m", "a:b.C.m"]);
        assert_eq!(splits("a.b:C.m"), ["a.b:C.m"]);
        assert_eq!(splits("a:f.<locals>.g"), ["a:f.g"]);
        assert_eq!("a.b:C.m".parse::<Selector>().unwrap().name, "a.b.C.m");
    }

    #[test]
    fn files_test_ids_and_calls_are_accepted() {
        for (text, split) in [
            ("app.py:f", "app:f"),
            ("./shop/app.py::Cart::total", "shop.app:Cart.total"),
            ("shop/__init__.py:Cart::total()", "shop:Cart.total"),
            ("/srv/my site/app.py:f", "app:f"),
            ("../app.py:f", "app:f"),
            ("app::f", "app:f"),
            ("app.f()", "app:f"),
            ("app.f(cart, 2)", "app:f"),
        ] {
            assert_eq!(splits(text), [split]);
            assert_eq!(text.parse::<Selector>().unwrap().name, split.replace(':', "."));
        }
        assert!("app.py:12-15".parse::<Selector>().unwrap_err().contains("--block app.py:12-15"));
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in
            ["", "f", "a.", ".f", "a..f", "a:b:c", "a.f(", "a/b.f", "a.py:", ".py:f", "a:<locals>", "a.f,a.g"]
        {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
