//! Parses `--block`, which names a range of lines.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::cpython::modules::is_given_file;
use crate::process::Pid;

/// The lines from `first` to `last` of a file, both included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub file: PathBuf,
    pub first: u32,
    pub last: u32,
}

impl FromStr for Block {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write it as FILE:FIRST-LAST, such as app.py:120-135";
        let (file, lines) = text.trim().rsplit_once(':').filter(|(file, _)| !file.is_empty()).ok_or(FORM)?;
        let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
        let [Ok(first @ 1..), Ok(last)] = [first, last].map(|line| line.trim().parse::<u32>()) else {
            return Err(FORM);
        };
        if first > last {
            return Err("the first line comes after the last");
        }
        Ok(Self { file: file.into(), first, last })
    }
}

impl fmt::Display for Block {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}-{}", self.file.display(), self.first, self.last)
    }
}

impl Block {
    pub fn file_name(&self) -> String {
        self.file.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Returns whether `file`, as process `pid` names it, is the block's.
    pub fn is_in(&self, pid: Pid, file: &str) -> bool {
        is_given_file(&self.file, pid, file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_parse_or_are_refused() {
        assert_eq!("a:b.py:3".parse::<Block>().unwrap().to_string(), "a:b.py:3-3");
        for text in ["a.py", "a.py:", ":1-2", "a.py:0-2", "a.py:3-2", "a.py:1-", "a.py:1-2-3"] {
            assert!(text.parse::<Block>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_name_is_not_a_librarys_file() {
        let is_in =
            |given: &str, file| format!("{given}:1").parse::<Block>().unwrap().is_in(Pid::own(), file);
        assert!(is_in("./app.py", "/srv/app.py") && is_in("flask/app.py", "/v/site-packages/flask/app.py"));
        assert!(!is_in("app.py", "/v/site-packages/flask/app.py") && !is_in("app.py", "/srv/myapp.py"));
    }
}
