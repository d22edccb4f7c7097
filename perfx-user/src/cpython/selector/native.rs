//! Parses `--native`, which names a C or Rust function.

use std::str::FromStr;

/// A selector of the form `LIBRARY:SYMBOL`, where the library is a path or the start of a file's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeSelector {
    pub library: String,
    pub symbol: String,
}

impl NativeSelector {
    pub fn name(&self) -> String {
        format!("{}:{}", self.library, self.symbol)
    }

    /// Returns whether this selector means the library in a file of this name. `m`, `libm`, `libm.so` and
    /// `libm.so.6` all mean `libm.so.6`, but `libm` does not mean `libmd.so`.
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
    use super::NativeSelector;

    #[test]
    fn a_library_is_named_by_the_start_of_its_file_name() {
        let names =
            |library: &str, file| format!("{library}:f").parse::<NativeSelector>().unwrap().names_file(file);
        assert!(["m", "libm", "libm.so", "libm.so.6"].iter().all(|library| names(library, "libm.so.6")));
        assert!(names("_ssl", "_ssl.cpython-312-x86_64-linux-gnu.so") && !names("libm", "libmd.so.0"));
    }
}
