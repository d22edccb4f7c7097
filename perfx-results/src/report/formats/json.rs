//! Writes a result as JSON that is safe to print to a terminal.

use std::fmt::Write as _;

use serde::Serialize;

use crate::error::{Context, Result};
use crate::report::format_definition::{Definition, Renderer};
use crate::text::is_layout_mark;

pub const FORMAT: Definition = Definition {
    name: "json",
    aliases: &[],
    help: "The whole result, which perfx can read again",
    noun: "JSON",
    extensions: &[".json"],
    is_binary: false,
    renderer: Renderer::Data(|report| Ok(render(report)?.into())),
};

/// Larger JSON is not indented: nobody reads it by eye, and indentation would triple its size.
const MAX_INDENTED_BYTES: usize = 8 << 20;

pub fn render(value: &impl Serialize) -> Result<String> {
    let mut json = serde_json::to_string(value).or_fail("write JSON")?;
    if json.len() <= MAX_INDENTED_BYTES {
        json = serde_json::to_string_pretty(value).or_fail("write JSON")?;
    }
    // JSON allows the 8-bit terminal controls and the marks that reorder text to stand unescaped.
    // They are escaped here, and read back the same.
    let mut safe = String::with_capacity(json.len() + 1);
    for character in json.chars() {
        if matches!(character, '\u{7f}'..='\u{9f}') || is_layout_mark(character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    Ok(safe + "\n")
}
