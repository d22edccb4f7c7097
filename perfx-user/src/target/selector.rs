//! The syntax of `--func`.

use std::str::FromStr;

const MAX_PARTS: usize = 32;

/// `pkg.mod.fn`, `pkg.mod.Class.method` or `pkg.mod:Class.method`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    /// The dotted form, which names the function in results.
    pub name: String,
    parts: Vec<String>,
    /// How many parts name the module, if a colon said so.
    module_parts: Option<usize>,
}

impl Selector {
    /// Each way to read this as a module and a path in it, the longest module first.
    pub fn readings(&self) -> impl Iterator<Item = (String, &[String])> {
        let splits = self.module_parts.map_or(1..self.parts.len(), |parts| parts..parts + 1);
        splits.rev().map(|split| (self.parts[..split].join("."), &self.parts[split..]))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORMS: &str = "write it as pkg.mod.fn, pkg.mod.Class.method or pkg.mod:Class.method";
        let text = text.trim();
        if text.contains(['*', '?']) {
            return Err(
                "the watch engine takes single functions, not patterns; `perfx list` shows their names"
                    .to_owned(),
            );
        }
        let name = text.replacen(':', ".", 1);
        let parts: Vec<String> =
            name.split('.').filter(|&part| part != "<locals>").map(str::to_owned).collect();
        let is_name = |part: &String| !part.is_empty() && !part.contains([':', '/', '(', ')', ',', ' ']);
        if !parts.iter().all(is_name) || parts.len() > MAX_PARTS {
            return Err(format!("this is not a function's name; {FORMS}"));
        }
        let module_parts = text.split_once(':').map(|(module, _)| module.split('.').count());
        if let Some((script, path)) = text.split_once(".py:") {
            return Err(format!("name the module, not its file: {script}:{path}"));
        }
        if parts.len() <= module_parts.unwrap_or(1) {
            return Err(format!(
                "the module or the function is missing; {FORMS}. A script's own module is __main__"
            ));
        }
        Ok(Self { name, parts, module_parts })
    }
}

#[cfg(test)]
mod tests {
    use super::Selector;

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
    fn malformed_selectors_are_refused() {
        for text in
            ["", "f", "a.", ".f", "a..f", "a:b:c", "a.f()", "a.*", "a/b.f", "a.py:f", "a:<locals>", "a.f,a.g"]
        {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
