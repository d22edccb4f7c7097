//! Reads a result from a file, and refuses a file that is not a perfx result, is too new or is damaged.

use std::path::Path;

use perfx_host::input::read_text;
use perfx_results::analysis::comparison::Operand;
use perfx_results::error::{Context, Error, Result};
use perfx_results::model::{FORMAT, Report, VERSION};
use serde_json::Value;

use super::parse::{self, WRITE_IT_AGAIN};

/// The most that is read from a pipe or a device, which may never end. A regular file is limited only by the
/// available memory, since perfx itself can write larger results than this.
const MAX_STREAM_BYTES: u64 = 128 << 20;

/// A result that was read from a file.
pub struct ResultFile {
    pub report: Report,
    /// The file's own JSON, which `--format json` writes out in place of `report`. A result from an older
    /// perfx thus gains no keys, and one from a newer perfx loses none. This is `None` once `report` has been
    /// changed.
    pub original_json: Option<Value>,
}

/// What `perfx compare` reads: a result, or a baseline file that holds only a `wall_time_ns`, as the `perfx`
/// package on PyPI writes it.
pub enum ComparableFile {
    Result(Box<ResultFile>),
    WallTime(f64),
}

impl ComparableFile {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let size = path.metadata().map_or(0, |file| file.len());
        tracing::debug!("reading the result in {name}, of {size} bytes");
        // Reading can take twice the file's size, because the buffer doubles as it grows.
        parse::check_memory((size as usize).saturating_mul(2), &name)?;
        let text = read_text(path, size.max(MAX_STREAM_BYTES))?;
        let json = parse::json(&text, &name)?;
        let (None, Some(wall_time)) = (json.get("format"), json.get("wall_time_ns")) else {
            return Ok(Self::Result(Box::new(ResultFile::from_json(json, Some(&text), &name)?)));
        };
        match wall_time.as_f64() {
            Some(time_ns) if time_ns > 0.0 => Ok(Self::WallTime(time_ns)),
            _ => Err(Error::refusal(
                format!("{name} has a wall_time_ns that is not a positive number"),
                WRITE_IT_AGAIN,
            )),
        }
    }

    pub fn operand(&self) -> Operand<'_> {
        match self {
            Self::Result(file) => Operand::Report(&file.report),
            Self::WallTime(time_ns) => Operand::WallTime(*time_ns),
        }
    }
}

impl ResultFile {
    pub fn read(path: &Path) -> Result<Self> {
        match ComparableFile::read(path)? {
            ComparableFile::Result(file) => Ok(*file),
            ComparableFile::WallTime(_) => Err(Error::refusal(
                format!("{} holds only a wall_time_ns", path.display()),
                "only `perfx compare` reads such a file",
            )),
        }
    }

    /// Writes a report as JSON and reads it back, in order to refuse a report that perfx could not open
    /// again. Merging two valid results can give such a report, if its numbers overflow. `name` is for
    /// errors.
    pub fn round_trip(report: Report, name: &str) -> Result<Self> {
        Self::from_json(serde_json::to_value(report).or_fail("write JSON")?, None, name)
    }

    /// Checks parsed JSON, and reads it as a result. `text` is what `json` was parsed from, which gives an
    /// error its line. `name` is for errors.
    pub(super) fn from_json(json: Value, text: Option<&str>, name: &str) -> Result<Self> {
        // "format" and "version" are checked first, since the rest of a foreign or newer file may have any
        // shape.
        if json.get("format").and_then(Value::as_str) != Some(FORMAT) {
            return Err(Error::refusal(
                format!("{name} is not a perfx result: its \"format\" is not \"{FORMAT}\""),
                WRITE_IT_AGAIN,
            ));
        }
        if let Some(version) = json.get("version").and_then(Value::as_u64)
            && version > VERSION.into()
        {
            return Err(Error::refusal(
                format!(
                    "{name} is from a newer perfx: it has format version {version}, and this one reads up to {VERSION}"
                ),
                "upgrade perfx",
            ));
        }
        match Report::from_json(&json, text) {
            Ok(report) => Ok(Self { report, original_json: Some(json) }),
            Err(damage) => Err(Error::refusal(format!("{name} is damaged: {damage}"), WRITE_IT_AGAIN)),
        }
    }

    /// The source file of the result's first function, or an empty string if it has no function.
    pub fn first_source_file(&self) -> &str {
        self.report.functions().first().map_or("", |function| function.file)
    }
}
