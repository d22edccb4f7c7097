//! Reads `[tool.perfx]` from the nearest pyproject.toml that has it.

pub mod marks;
mod parse;
mod search;
mod settings;

use perfx_results::error::Result;

use self::parse::PerfxTable;
pub use self::settings::{MAX_ITERATIONS, Settings, Switch};

/// The configuration that applies in the current folder.
#[derive(Debug, Default)]
pub struct Config {
    table: PerfxTable,
}

impl Config {
    /// Reads the nearest pyproject.toml that has a perfx table. From the files in the folders above that one,
    /// only the marks of `repeatable = false` are added, so a nested project cannot undo them. `warn` is told
    /// of each file that is skipped.
    pub fn nearest(warn: impl FnMut(String)) -> Result<Self> {
        let mut tables = search::tables_from(&std::env::current_dir().unwrap_or_default(), warn)?.into_iter();
        let mut table = tables.next().unwrap_or_default();
        for outer in tables {
            table.unrepeatable.extend(outer.unrepeatable);
        }
        Ok(Self { table })
    }

    /// Returns the settings that hold for every function.
    pub fn general(&self) -> Settings {
        self.table.general
    }

    /// Returns the settings for the function with this dotted name. Those in the function's own table take
    /// precedence over the general ones.
    pub fn for_function(&self, name: &str) -> Settings {
        match self.table.functions.get(name) {
            Some(own) => own.or(self.table.general),
            None => self.table.general,
        }
    }

    /// Returns the names and globs that have `repeatable = false`.
    pub fn unrepeatable(&self) -> Vec<String> {
        self.table.unrepeatable.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn parse(text: &str) -> Result<Config> {
        let table = PerfxTable::parse(text, Path::new("pyproject.toml"))?;
        Ok(Config { table: table.unwrap_or_default() })
    }

    #[test]
    fn a_functions_own_settings_come_first() {
        let text = "[tool.perfx]\nmemory = false\nbenchmark = {warmup = 1, iterations = 1_000}\n\
                    [tool.perfx.functions.\"a.b:c\"]\nwarmup = 0\nregression.runtime_threshold = 2.5\nrepeatable = false\n[tool.other]\nx = 1";
        let config = parse(text).unwrap();
        let general = Settings {
            memory: Some(Switch::Off),
            warmup: Some(1),
            iterations: Some(1_000),
            ..Settings::default()
        };
        let own =
            Settings { warmup: Some(0), runtime_threshold: Some(2.5), repeatable: Some(false), ..general };
        assert_eq!(
            (config.for_function("a.b.c"), config.for_function("a.b"), config.unrepeatable()),
            (own, general, vec!["a.b.c".to_owned()])
        );
    }

    #[test]
    fn a_mistake_is_given_its_line_and_a_fix() {
        for (text, cause, fix) in [
            (
                "\n[tool.perfx.benchmark]\nitertions = 3",
                "line 3: unknown key `itertions`",
                "did you mean iterations?",
            ),
            ("[tool.perfx]\nwarmup = 3", "line 2: unknown key", "under [tool.perfx.benchmark]"),
            (
                "[tool.perfx.benchmark]\niterations = 1",
                "line 2: `iterations` must be a whole number from 2",
                "iterations = 30",
            ),
            ("[tool.perfx.regression]\ngpu_threshold = \"10%\"", "line 2", "gpu_threshold = 10"),
            ("[tool.perfx.regression]\ngpu_threshold = nan", "line 2", "gpu_threshold = 10"),
            ("[tool.perfx]\ngpu = \"yes\"", "true, false or \"auto\", and is \"yes\"", "gpu = \"auto\""),
            ("[tool.perfx.functions.mod.fn]\nwarmup = 1", "line 1: `mod`", "in quotes"),
            ("[tool.perfx]\nbenchmark = 3", "line 2: a table", "header"),
            ("\n[tool.PerfX]", "line 2: perfx does not read the table [tool.PerfX]", "[tool.perfx]"),
            ("[perfx]", "[perfx]", "[tool.perfx]"),
            ("[tools.perfx]", "[tools.perfx]", "[tool.perfx]"),
            ("[tool.prefx.functions.'a.b']", "[tool.prefx]", "[tool.perfx]"),
            ("[tool.perfx.functions.'a.*']\nwarmup = 1", "is a glob", "its own"),
            ("[tool.perfx.functions.'a.py:f']\nrepeatable = false", "not a function's name", "pkg.mod.fn"),
            ("[tool.perfx.functions.'a.f, a.g']\nrepeatable = false", "not a function's name", "pkg.mod.fn"),
            ("[tool.perfx.functions]\n'a.b'.warmup = 1\n'a:b()'.warmup = 2", "they disagree", "keep one"),
            ("a = 1\n[tool.perfx", "line 2", "TOML"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.cause.contains(cause) && error.fix.contains(fix), "{error:?}");
        }
    }
}
