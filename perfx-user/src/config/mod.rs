//! `[tool.perfx]` in the nearest pyproject.toml that has it.

mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use perfx_results::error::{Error, Result};
use perfx_results::model::run::Thresholds;
use perfx_results::text;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

pub const MAX_ITERATIONS: u32 = 1_000_000;

const SWITCHES: [&str; 4] = ["cpu", "memory", "gpu", "accelerator"];
const BENCHMARK: [&str; 2] = ["warmup", "iterations"];
const REGRESSION: [&str; 3] = ["runtime_threshold", "memory_threshold", "gpu_threshold"];
/// Each table, and the keys that belong in it.
const TABLES: [(&str, &[&str]); 4] = [
    ("[tool.perfx]", &SWITCHES),
    ("[tool.perfx.benchmark]", &BENCHMARK),
    ("[tool.perfx.regression]", &REGRESSION),
    ("[tool.perfx.functions.\"mod.fn\"]", &["repeatable"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    On,
    Off,
    Auto,
}

/// `None` leaves the choice to the next source.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settings {
    pub cpu: Option<Switch>,
    pub memory: Option<Switch>,
    pub gpu: Option<Switch>,
    pub accelerator: Option<Switch>,
    pub warmup: Option<u32>,
    pub iterations: Option<u32>,
    pub runtime_threshold: Option<f64>,
    pub memory_threshold: Option<f64>,
    pub gpu_threshold: Option<f64>,
    pub repeatable: Option<bool>,
}

impl Settings {
    pub fn or(self, other: Self) -> Self {
        Self {
            cpu: self.cpu.or(other.cpu),
            memory: self.memory.or(other.memory),
            gpu: self.gpu.or(other.gpu),
            accelerator: self.accelerator.or(other.accelerator),
            warmup: self.warmup.or(other.warmup),
            iterations: self.iterations.or(other.iterations),
            runtime_threshold: self.runtime_threshold.or(other.runtime_threshold),
            memory_threshold: self.memory_threshold.or(other.memory_threshold),
            gpu_threshold: self.gpu_threshold.or(other.gpu_threshold),
            repeatable: self.repeatable.or(other.repeatable),
        }
    }

    pub fn thresholds(self) -> Thresholds {
        Thresholds {
            runtime: self.runtime_threshold.unwrap_or(10.0),
            memory: self.memory_threshold.unwrap_or(15.0),
            gpu: self.gpu_threshold.unwrap_or(10.0),
        }
    }
}

#[derive(Debug, Default)]
pub struct Config {
    general: Settings,
    /// By dotted name.
    functions: BTreeMap<String, Settings>,
    /// The names and globs that have `repeatable = false`.
    unrepeatable: BTreeSet<String>,
}

impl Config {
    /// Reads the nearest file that has a perfx table. What any file above it marks as not repeatable stays so.
    pub fn nearest() -> Result<Self> {
        let mut found = search::upwards(&std::env::current_dir().unwrap_or_default())?.into_iter();
        let mut config = found.next().unwrap_or_default();
        config.unrepeatable.extend(found.flat_map(|outer| outer.unrepeatable));
        Ok(config)
    }

    /// Those of the nearest file that hold for every function.
    pub fn general() -> Result<Settings> {
        Ok(Self::nearest()?.general)
    }

    pub fn of(&self, function: &str) -> Settings {
        self.functions.get(function).map_or(self.general, |own| own.or(self.general))
    }

    pub fn unrepeatable(&self) -> Vec<String> {
        self.unrepeatable.iter().cloned().collect()
    }

    /// Returns `None` for a file without a perfx table.
    fn parse(text: &str, path: &Path) -> Result<Option<Self>> {
        let file = File { text, path };
        let whole = DeTable::parse(text).map_err(|error| {
            file.error(&error.span().unwrap_or_default(), error.message(), "correct the TOML")
        })?;
        file.check_table_names(whole.get_ref())?;
        let Some(own) = whole.get_ref().get("tool").and_then(|tools| tools.get_ref().get("perfx")) else {
            return Ok(None);
        };
        let mut config = Self::default();
        file.read(
            own,
            &[&SWITCHES[..], &["benchmark", "regression", "functions"]].concat(),
            &mut config.general,
        )?;
        let for_one =
            [&SWITCHES[..], &BENCHMARK, &REGRESSION, &["benchmark", "regression", "repeatable"]].concat();
        for (name, table) in
            own.get_ref().get("functions").map(|all| file.table(all)).transpose()?.into_iter().flatten()
        {
            let mut own = Settings::default();
            let dotted = file.function_name(name, table)?;
            file.read(table, &for_one, &mut own)?;
            file.check_function(name, own)?;
            let earlier = config.functions.entry(dotted.clone()).or_default();
            if own.or(*earlier) != earlier.or(own) {
                let cause = format!("two tables are about {dotted}, and they disagree");
                return Err(file.error(&name.span(), &cause, "keep one of them"));
            }
            *earlier = own.or(*earlier);
            if own.repeatable == Some(false) {
                config.unrepeatable.insert(dotted);
            }
        }
        Ok(Some(config))
    }
}

struct File<'a> {
    text: &'a str,
    path: &'a Path,
}

type Item<'a> = Spanned<DeValue<'a>>;
type Key<'a> = Spanned<DeString<'a>>;

impl File<'_> {
    fn error(&self, span: &Range<usize>, cause: &str, fix: &str) -> Error {
        let line = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        Error::refusal(format!("{}, line {line}: {cause}", self.path.display()), fix)
    }

    /// Refuses a table that is meant for perfx, and that would be taken for another tool's.
    fn check_table_names(&self, whole: &DeTable) -> Result<()> {
        let is_meant = |name: &str, item: &Item| {
            let plain = name.to_lowercase().replace(['-', '_', ' '], "");
            let has_functions = item.get_ref().get("functions").is_some();
            plain.split('.').any(|part| part == "perfx")
                || (has_functions && strsim::damerau_levenshtein(&plain, "perfx") == 1)
        };
        let misspelt = |key: &Key, name: &str| {
            self.error(
                &key.span(),
                &format!("perfx does not read the table [{name}]"),
                "write it as [tool.perfx]",
            )
        };
        for (outer, item) in whole {
            let outer_name = &**outer.get_ref();
            if is_meant(outer_name, item) {
                return Err(misspelt(outer, outer_name));
            }
            if strsim::damerau_levenshtein(&outer_name.to_lowercase(), "tool") > 1 {
                continue;
            }
            for (inner, item) in item.get_ref().as_table().into_iter().flatten() {
                let name = format!("{outer_name}.{}", inner.get_ref());
                if name != "tool.perfx" && is_meant(inner.get_ref(), item) {
                    return Err(misspelt(inner, &name));
                }
            }
        }
        Ok(())
    }

    /// Returns the dotted name that a function's table is about.
    fn function_name(&self, key: &Key, table: &Item) -> Result<String> {
        let name = key.get_ref().trim().trim_end_matches("()");
        // A whole top-level module can be marked.
        let is_only_a_mark = self.table(table)?.keys().all(|key| key.get_ref() == "repeatable");
        if !name.contains(['.', ':', '*']) && !is_only_a_mark {
            return Err(self.error(
                &key.span(),
                &format!("`{name}` is not a function's whole name"),
                "put the name in quotes, as in [tool.perfx.functions.\"mod.fn\"]",
            ));
        }
        Ok(name.replacen(':', ".", 1))
    }

    /// Refuses the settings of a function's table that would have no effect under its name.
    fn check_function(&self, key: &Key, own: Settings) -> Result<()> {
        let name = key.get_ref().trim().trim_end_matches("()");
        let only_a_mark = Settings { repeatable: own.repeatable, ..Settings::default() };
        if name.contains(['*', '?']) && own != only_a_mark {
            let cause = format!("`{name}` is a glob, and only `repeatable` can be set for one");
            return Err(self.error(&key.span(), &cause, "give each function a table of its own"));
        }
        // Other settings can be for a block or a native function, whose names are freer.
        let is_part = |part: &str| {
            !part.is_empty()
                && part.chars().all(|letter| letter.is_alphanumeric() || "_*?<>".contains(letter))
        };
        let names_a_file = name
            .split_once(".py:")
            .is_some_and(|(_, rest)| !rest.starts_with(|first: char| first.is_ascii_digit()));
        if names_a_file || own.repeatable.is_some() && !name.replacen(':', ".", 1).split('.').all(is_part) {
            let cause = format!("`{name}` is not a function's name");
            return Err(self.error(
                &key.span(),
                &cause,
                "write it as \"pkg.mod.fn\", or as a glob such as \"pkg.mod.*\"",
            ));
        }
        Ok(())
    }

    fn table<'a>(&self, item: &'a Item<'a>) -> Result<&'a DeTable<'a>> {
        let cause =
            format!("a table is expected here, and this is of the type {}", item.get_ref().type_str());
        item.get_ref().as_table().ok_or_else(|| {
            self.error(&item.span(), &cause, "give it a header of its own, such as [tool.perfx.benchmark]")
        })
    }

    fn read(&self, item: &Item, known: &[&str], settings: &mut Settings) -> Result<()> {
        for (key, item) in self.table(item)? {
            let (name, value) = (&**key.get_ref(), item.get_ref());
            if !known.contains(&name) {
                let similar = text::near(name, known.iter().map(|&key| key.to_owned()).collect());
                let fix = match TABLES.iter().find(|(_, keys)| keys.contains(&name)) {
                    Some((table, _)) => format!("move it under {table}"),
                    None => format!(
                        "{}use one of {}",
                        text::suggestion(&similar[..similar.len().min(1)]),
                        known.join(", ")
                    ),
                };
                return Err(self.error(&key.span(), &format!("unknown key `{name}`"), &fix));
            }
            let wrong = |expected: &str, example: &str| {
                let found: String = self.text.get(item.span()).unwrap_or_default().chars().take(40).collect();
                self.error(
                    &item.span(),
                    &format!("`{name}` must be {expected}, and is {found}"),
                    &format!("write it as `{name} = {example}`"),
                )
            };
            let whole = value
                .as_integer()
                .and_then(|number| i64::from_str_radix(number.as_str(), number.radix()).ok());
            let count = |least: u32, example| {
                let count = whole
                    .and_then(|number| u32::try_from(number).ok())
                    .filter(|count| (least..=MAX_ITERATIONS).contains(count));
                count.map(Some).ok_or_else(|| {
                    wrong(&format!("a whole number from {least} to {MAX_ITERATIONS}"), example)
                })
            };
            let percent = || {
                let number =
                    whole.map(|number| number as f64).or_else(|| value.as_float()?.as_str().parse().ok());
                number
                    .filter(|number| number.is_finite() && *number >= 0.0)
                    .map(Some)
                    .ok_or_else(|| wrong("a number of percent", "10"))
            };
            let switch = || match (value.as_bool(), value.as_str()) {
                (Some(is_on), _) => Ok(Some(if is_on { Switch::On } else { Switch::Off })),
                (_, Some("auto")) => Ok(Some(Switch::Auto)),
                _ => Err(wrong("true, false or \"auto\"", "\"auto\"")),
            };
            match name {
                "benchmark" => self.read(item, &BENCHMARK, settings)?,
                "regression" => self.read(item, &REGRESSION, settings)?,
                "cpu" => settings.cpu = switch()?,
                "memory" => settings.memory = switch()?,
                "gpu" => settings.gpu = switch()?,
                "accelerator" => settings.accelerator = switch()?,
                "warmup" => settings.warmup = count(0, "5")?,
                "iterations" => settings.iterations = count(2, "30")?,
                "runtime_threshold" => settings.runtime_threshold = percent()?,
                "memory_threshold" => settings.memory_threshold = percent()?,
                "gpu_threshold" => settings.gpu_threshold = percent()?,
                "repeatable" => {
                    settings.repeatable =
                        Some(value.as_bool().ok_or_else(|| wrong("true or false", "false"))?);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Config::parse(text, Path::new("pyproject.toml")).map(Option::unwrap_or_default)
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
            (config.of("a.b.c"), config.of("a.b"), config.unrepeatable()),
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
