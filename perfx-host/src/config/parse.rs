//! Parses the perfx table of one pyproject.toml. Each mistake is refused with its line and a fix.
//!
//! The TOML is walked by hand, and not through serde, so that a fix can say where a misplaced key belongs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use perfx_results::error::{Error, Result};
use perfx_results::text;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::settings::{MAX_ITERATIONS, Settings, Switch};

const SWITCH_KEYS: [&str; 4] = ["cpu", "memory", "gpu", "accelerator"];
const BENCHMARK_KEYS: [&str; 2] = ["warmup", "iterations"];
const REGRESSION_KEYS: [&str; 3] = ["runtime_threshold", "memory_threshold", "gpu_threshold"];
/// This lists each table with the keys that belong in it.
const TABLES: [(&str, &[&str]); 4] = [
    ("[tool.perfx]", &SWITCH_KEYS),
    ("[tool.perfx.benchmark]", &BENCHMARK_KEYS),
    ("[tool.perfx.regression]", &REGRESSION_KEYS),
    ("[tool.perfx.functions.\"mod.fn\"]", &["repeatable"]),
];

/// The content of `[tool.perfx]` in one file.
#[derive(Debug, Default)]
pub struct PerfxTable {
    /// The settings for every function.
    pub general: Settings,
    /// The settings of single functions, by dotted name.
    pub functions: BTreeMap<String, Settings>,
    /// The names and globs that have `repeatable = false`.
    pub unrepeatable: BTreeSet<String>,
}

impl PerfxTable {
    /// Returns `None` for a file without a perfx table. `path` is only used in errors.
    pub fn parse(text: &str, path: &Path) -> Result<Option<Self>> {
        let file = TomlFile { text, path };
        let document = DeTable::parse(text).map_err(|error| {
            file.error(&error.span().unwrap_or_default(), error.message(), "correct the TOML")
        })?;
        file.check_table_names(document.get_ref())?;
        let Some(perfx) = document.get_ref().get("tool").and_then(|tools| tools.get_ref().get("perfx"))
        else {
            return Ok(None);
        };
        let mut table = Self::default();
        let allowed = [&SWITCH_KEYS[..], &["benchmark", "regression", "functions"]].concat();
        file.read_settings(perfx, &allowed, &mut table.general)?;
        if let Some(functions) = perfx.get_ref().get("functions") {
            for (key, item) in file.as_table(functions)? {
                table.add_function(&file, key, item)?;
            }
        }
        Ok(Some(table))
    }

    fn add_function(&mut self, file: &TomlFile, key: &Key, item: &Item) -> Result<()> {
        let name = file.function_name(key, item)?;
        let allowed =
            [&SWITCH_KEYS[..], &BENCHMARK_KEYS, &REGRESSION_KEYS, &["benchmark", "regression", "repeatable"]]
                .concat();
        let mut settings = Settings::default();
        file.read_settings(item, &allowed, &mut settings)?;
        file.check_function(key, settings)?;

        // Two spellings of one name, such as "a.b" and "a:b", can each have a table.
        let earlier = self.functions.entry(name.clone()).or_default();
        if settings.or(*earlier) != earlier.or(settings) {
            let cause = format!("two tables are about {name}, and they disagree");
            return Err(file.error(&key.span(), &cause, "keep one of them"));
        }
        *earlier = settings.or(*earlier);
        if settings.repeatable == Some(false) {
            self.unrepeatable.insert(name);
        }
        Ok(())
    }
}

struct TomlFile<'a> {
    text: &'a str,
    path: &'a Path,
}

type Item<'a> = Spanned<DeValue<'a>>;
type Key<'a> = Spanned<DeString<'a>>;

impl TomlFile<'_> {
    fn error(&self, span: &Range<usize>, cause: &str, fix: &str) -> Error {
        let line = self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        Error::refusal(format!("{}, line {line}: {cause}", self.path.display()), fix)
    }

    /// Refuses a table that is meant for perfx, but is misspelt so that it would pass for another tool's.
    fn check_table_names(&self, document: &DeTable) -> Result<()> {
        let is_meant_for_perfx = |name: &str, item: &Item| {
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
        for (outer, item) in document {
            let outer_name = &**outer.get_ref();
            if is_meant_for_perfx(outer_name, item) {
                return Err(misspelt(outer, outer_name));
            }
            if strsim::damerau_levenshtein(&outer_name.to_lowercase(), "tool") > 1 {
                continue;
            }
            for (inner, item) in item.get_ref().as_table().into_iter().flatten() {
                let name = format!("{outer_name}.{}", inner.get_ref());
                if name != "tool.perfx" && is_meant_for_perfx(inner.get_ref(), item) {
                    return Err(misspelt(inner, &name));
                }
            }
        }
        Ok(())
    }

    /// Returns the dotted name that a function's table is about.
    fn function_name(&self, key: &Key, table: &Item) -> Result<String> {
        let name = written_name(key);
        // A name without a dot is allowed for `repeatable` alone, which can mark a whole top-level module.
        let is_only_a_mark = self.as_table(table)?.keys().all(|key| key.get_ref() == "repeatable");
        if !name.contains(['.', ':', '*']) && !is_only_a_mark {
            return Err(self.error(
                &key.span(),
                &format!("`{name}` is not a function's whole name"),
                "put the name in quotes, as in [tool.perfx.functions.\"mod.fn\"]",
            ));
        }
        Ok(name.replacen(':', ".", 1))
    }

    /// Refuses a function's table whose settings could never apply, because of the name in its `key`.
    fn check_function(&self, key: &Key, settings: Settings) -> Result<()> {
        let name = written_name(key);
        let only_a_mark = Settings { repeatable: settings.repeatable, ..Settings::default() };
        if name.contains(['*', '?']) && settings != only_a_mark {
            let cause = format!("`{name}` is a glob, and only `repeatable` can be set for one");
            return Err(self.error(&key.span(), &cause, "give each function a table of its own"));
        }
        // The key must be a dotted Python name or a glob only if the table sets `repeatable`. The other
        // settings can be for a block or a native function, whose names have other forms.
        let is_part = |part: &str| {
            !part.is_empty()
                && part.chars().all(|letter| letter.is_alphanumeric() || "_*?<>".contains(letter))
        };
        let names_a_file = name
            .split_once(".py:")
            .is_some_and(|(_, rest)| !rest.starts_with(|first: char| first.is_ascii_digit()));
        if names_a_file
            || settings.repeatable.is_some() && !name.replacen(':', ".", 1).split('.').all(is_part)
        {
            let cause = format!("`{name}` is not a function's name");
            return Err(self.error(
                &key.span(),
                &cause,
                "write it as \"pkg.mod.fn\", or as a glob such as \"pkg.mod.*\"",
            ));
        }
        Ok(())
    }

    fn as_table<'a>(&self, item: &'a Item<'a>) -> Result<&'a DeTable<'a>> {
        let cause =
            format!("a table is expected here, and this is of the type {}", item.get_ref().type_str());
        item.get_ref().as_table().ok_or_else(|| {
            self.error(&item.span(), &cause, "give it a header of its own, such as [tool.perfx.benchmark]")
        })
    }

    /// Reads a table into `settings`, and refuses any key that is not `allowed`.
    fn read_settings(&self, table: &Item, allowed: &[&str], settings: &mut Settings) -> Result<()> {
        for (key, item) in self.as_table(table)? {
            let name = &**key.get_ref();
            if !allowed.contains(&name) {
                return Err(self.unknown_key(key, allowed));
            }
            let entry = Entry { file: self, name, item };
            match name {
                "benchmark" => self.read_settings(item, &BENCHMARK_KEYS, settings)?,
                "regression" => self.read_settings(item, &REGRESSION_KEYS, settings)?,
                "cpu" => settings.cpu = Some(entry.switch()?),
                "memory" => settings.memory = Some(entry.switch()?),
                "gpu" => settings.gpu = Some(entry.switch()?),
                "accelerator" => settings.accelerator = Some(entry.switch()?),
                "warmup" => settings.warmup = Some(entry.count(0, "5")?),
                "iterations" => settings.iterations = Some(entry.count(2, "30")?),
                "runtime_threshold" => settings.runtime_threshold = Some(entry.percent()?),
                "memory_threshold" => settings.memory_threshold = Some(entry.percent()?),
                "gpu_threshold" => settings.gpu_threshold = Some(entry.percent()?),
                "repeatable" => settings.repeatable = Some(entry.boolean()?),
                // The caller reads "functions".
                _ => {}
            }
        }
        Ok(())
    }

    fn unknown_key(&self, key: &Key, allowed: &[&str]) -> Error {
        let name = &**key.get_ref();
        let fix = if let Some((table, _)) = TABLES.iter().find(|(_, keys)| keys.contains(&name)) {
            format!("move it under {table}")
        } else {
            let mut similar = text::similar_names(name, allowed.iter().map(|&key| key.to_owned()).collect());
            similar.truncate(1);
            format!("{}use one of {}", text::suggestion(&similar), allowed.join(", "))
        };
        self.error(&key.span(), &format!("unknown key `{name}`"), &fix)
    }
}

/// Returns the key of a function's table, without surrounding spaces or a final `()`.
fn written_name<'a>(key: &'a Key) -> &'a str {
    key.get_ref().trim().trim_end_matches("()")
}

/// One `name = value` pair. Each method reads the value as one type, or refuses it.
struct Entry<'a> {
    file: &'a TomlFile<'a>,
    name: &'a str,
    item: &'a Item<'a>,
}

impl Entry<'_> {
    fn boolean(&self) -> Result<bool> {
        self.item.get_ref().as_bool().ok_or_else(|| self.wrong_value("true or false", "false"))
    }

    fn switch(&self) -> Result<Switch> {
        match self.item.get_ref() {
            DeValue::Boolean(true) => Ok(Switch::On),
            DeValue::Boolean(false) => Ok(Switch::Off),
            DeValue::String(text) if text == "auto" => Ok(Switch::Auto),
            _ => Err(self.wrong_value("true, false or \"auto\"", "\"auto\"")),
        }
    }

    fn count(&self, min: u32, example: &str) -> Result<u32> {
        match self.integer().map(u32::try_from) {
            Some(Ok(count)) if (min..=MAX_ITERATIONS).contains(&count) => Ok(count),
            _ => Err(self.wrong_value(&format!("a whole number from {min} to {MAX_ITERATIONS}"), example)),
        }
    }

    fn percent(&self) -> Result<f64> {
        let number = match self.item.get_ref() {
            DeValue::Float(float) => float.as_str().parse().ok(),
            _ => self.integer().map(|number| number as f64),
        };
        match number {
            Some(number) if number.is_finite() && number >= 0.0 => Ok(number),
            _ => Err(self.wrong_value("a number of percent", "10")),
        }
    }

    fn integer(&self) -> Option<i64> {
        let number = self.item.get_ref().as_integer()?;
        i64::from_str_radix(number.as_str(), number.radix()).ok()
    }

    fn wrong_value(&self, expected: &str, example: &str) -> Error {
        let name = self.name;
        let found: String =
            self.file.text.get(self.item.span()).unwrap_or_default().chars().take(40).collect();
        self.file.error(
            &self.item.span(),
            &format!("`{name}` must be {expected}, and is {found}"),
            &format!("write it as `{name} = {example}`"),
        )
    }
}
