//! `[tool.perfx]` in the nearest pyproject.toml.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{Error, Result};
use crate::input::read_text;
use crate::model::run::Thresholds;
use crate::text;

pub const MAX_ITERATIONS: u32 = 1_000_000;
const MAX_BYTES: u64 = 4 << 20;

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
}

impl Config {
    pub fn nearest() -> Result<Self> {
        let here = std::env::current_dir().unwrap_or_default();
        let found = here.ancestors().map(|folder| folder.join("pyproject.toml")).find(|path| path.is_file());
        found.map_or_else(|| Ok(Self::default()), |path| Self::parse(&read_text(&path, MAX_BYTES)?, &path))
    }

    /// Those of the nearest file that hold for every function.
    pub fn general() -> Result<Settings> {
        Ok(Self::nearest()?.general)
    }

    pub fn of(&self, function: &str) -> Settings {
        self.functions.get(function).map_or(self.general, |own| own.or(self.general))
    }

    pub fn unrepeatable(&self) -> Vec<String> {
        self.functions
            .iter()
            .filter(|(_, own)| own.repeatable == Some(false))
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let file = File { text, path };
        let whole = DeTable::parse(text).map_err(|error| {
            file.error(&error.span().unwrap_or_default(), error.message(), "mend the TOML")
        })?;
        let mut config = Self::default();
        let Some(own) = whole.get_ref().get("tool").and_then(|tools| tools.get_ref().get("perfx")) else {
            return Ok(config);
        };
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
            if !name.get_ref().contains(['.', ':']) {
                let cause = format!("`{}` is not a function's whole name", name.get_ref());
                return Err(file.error(
                    &name.span(),
                    &cause,
                    "put the name in quotes, as in [tool.perfx.functions.\"mod.fn\"]",
                ));
            }
            file.read(
                table,
                &for_one,
                config.functions.entry(name.get_ref().replacen(':', ".", 1)).or_default(),
            )?;
        }
        Ok(config)
    }
}

struct File<'a> {
    text: &'a str,
    path: &'a Path,
}

type Item<'a> = Spanned<DeValue<'a>>;

impl File<'_> {
    fn error(&self, span: &Range<usize>, cause: &str, fix: &str) -> Error {
        let line = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        Error::refusal(format!("{}, line {line}: {cause}", self.path.display()), fix)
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
        Config::parse(text, Path::new("pyproject.toml"))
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
            ("a = 1\n[tool.perfx", "line 2", "TOML"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.cause.contains(cause) && error.fix.contains(fix), "{error:?}");
        }
    }
}
