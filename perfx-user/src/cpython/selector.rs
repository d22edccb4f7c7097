//! The syntax of `--func` and `--native`.

use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use super::{Module, modules};
use crate::process::Pid;

const MAX_PARTS: usize = 32;

/// `pkg.mod.fn`, `pkg.mod.Class.method`, `pkg.mod:Class.method`, `pkg/mod.py::Class::method`, or a glob.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    /// The dotted form, which names the function in results.
    pub name: String,
    parts: Vec<String>,
    /// How many parts name the module, if a colon said so.
    module_parts: Option<usize>,
    /// The module's file, if it was named by that.
    pub file: Option<PathBuf>,
}

impl Selector {
    pub fn is_glob(&self) -> bool {
        self.name.contains(['*', '?'])
    }

    /// The dotted form, without `<locals>`.
    pub fn path(&self) -> String {
        self.parts.join(".")
    }

    /// All of the path up to its first wildcard.
    pub fn fixed_start(&self) -> String {
        self.path().split(['*', '?']).next().unwrap_or_default().to_owned()
    }

    /// The name that the function's code most likely has.
    pub fn code_name(&self) -> &str {
        let is_accessor =
            |part: &&String| ["getter", "setter", "deleter", "fget", "fset", "fdel"].contains(&part.as_str());
        self.parts.iter().rfind(|part| !is_accessor(part)).map_or("", String::as_str)
    }

    /// The last part of the file's path, if the selector names a file.
    pub fn file_name(&self) -> Option<String> {
        Some(self.file.as_ref()?.file_name()?.to_string_lossy().into_owned())
    }

    /// False if the selector names a file, and `file` in process `pid` is another.
    pub fn allows_file(&self, pid: Pid, file: &str) -> bool {
        self.file.as_ref().is_none_or(|given| modules::is_file(given, pid, file))
    }

    /// Whether the selector's path goes through `module`.
    pub fn leads_through(&self, pid: Pid, module: &Module) -> bool {
        let path = self.path();
        module.names.iter().any(|name| path.starts_with(&format!("{name}.")))
            && self.allows_file(pid, &module.file)
    }

    /// Each way to read this as a module and a path in it, the longest module first.
    pub fn readings(&self) -> impl Iterator<Item = (String, &[String])> {
        let splits = self.module_parts.map_or(1..self.parts.len(), |parts| parts..parts + 1);
        splits.rev().map(|split| (self.parts[..split].join("."), &self.parts[split..]))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "write it as pkg.mod.fn, pkg.mod:Class.method or pkg/mod.py:fn";
        let text = text.trim();
        let text =
            text.strip_suffix(')').and_then(|call| call.split_once('(')).map_or(text, |(name, _)| name);
        let text =
            text.replacen("::", ":", usize::from(text.find("::") == text.find(':'))).replace("::", ".");
        let (module, path) =
            text.split_once(':').map_or((None, &*text), |(module, path)| (Some(module), path));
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
        let name = module.as_ref().map_or_else(|| path.to_owned(), |module| format!("{module}.{path}"));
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

/// The parts of the dotted name that stands for a file in results. A relative path keeps its folders.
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

/// `LIBRARY:SYMBOL`, where the library is a path or the start of a file's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeSelector {
    pub library: String,
    pub symbol: String,
}

impl NativeSelector {
    pub fn name(&self) -> String {
        format!("{}:{}", self.library, self.symbol)
    }

    /// `m`, `libm`, `libm.so` and `libm.so.6` all name `libm.so.6`; `libm` does not name `libmd.so`.
    pub fn names_file(&self, file_name: &str) -> bool {
        let given = self.library.rsplit('/').next().unwrap_or_default();
        let mut forms = [Some(file_name), file_name.strip_prefix("lib")].into_iter().flatten();
        forms.any(|form| {
            form.strip_prefix(given).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
        })
    }
}

impl FromStr for NativeSelector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().split_once(':') {
            Some((library, symbol))
                if !library.is_empty() && !symbol.is_empty() && !symbol.starts_with(':') =>
            {
                Ok(Self { library: library.to_owned(), symbol: symbol.to_owned() })
            }
            _ => Err("write it as LIBRARY:SYMBOL, such as libz.so.1:deflate"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{NativeSelector, Selector};

    #[test]
    fn a_library_is_named_by_the_start_of_its_file_name() {
        let names =
            |library: &str, file| format!("{library}:f").parse::<NativeSelector>().unwrap().names_file(file);
        assert!(["m", "libm", "libm.so", "libm.so.6"].iter().all(|library| names(library, "libm.so.6")));
        assert!(names("_ssl", "_ssl.cpython-312-x86_64-linux-gnu.so") && !names("libm", "libmd.so.0"));
    }

    fn readings(text: &str) -> Vec<String> {
        let selector: Selector = text.parse().unwrap();
        selector.readings().map(|(module, path)| format!("{module}:{}", path.join("."))).collect()
    }

    #[test]
    fn a_colon_fixes_where_the_module_ends() {
        assert_eq!(readings("a.b.C.m"), ["a.b.C:m", "a.b:C.m", "a:b.C.m"]);
        assert_eq!(readings("a.b:C.m"), ["a.b:C.m"]);
        assert_eq!(readings("a:f.<locals>.g"), ["a:f.g"]);
        assert_eq!("a.b:C.m".parse::<Selector>().unwrap().name, "a.b.C.m");
    }

    #[test]
    fn files_test_ids_and_calls_are_accepted() {
        for (text, reading) in [
            ("app.py:f", "app:f"),
            ("./shop/app.py::Cart::total", "shop.app:Cart.total"),
            ("shop/__init__.py:Cart::total()", "shop:Cart.total"),
            ("/srv/my site/app.py:f", "app:f"),
            ("../app.py:f", "app:f"),
            ("app::f", "app:f"),
            ("app.f()", "app:f"),
            ("app.f(cart, 2)", "app:f"),
        ] {
            assert_eq!(readings(text), [reading]);
            assert_eq!(text.parse::<Selector>().unwrap().name, reading.replace(':', "."));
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
