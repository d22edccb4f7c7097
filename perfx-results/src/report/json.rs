//! JSON that is safe to print.

use std::fmt::Write as _;

use serde::Serialize;

use crate::error::{Context, Result};

/// Nobody reads more than this by eye, and indentation would triple its size.
const MAX_INDENTED_BYTES: usize = 8 << 20;

/// JSON allows the 8-bit terminal controls and the marks that reorder text as they are. Escaped,
/// they read back the same.
pub fn render(value: &impl Serialize) -> Result<String> {
    let mut text = serde_json::to_string(value).or_fail("write JSON")?;
    if text.len() <= MAX_INDENTED_BYTES {
        text = serde_json::to_string_pretty(value).or_fail("write JSON")?;
    }
    let mut safe = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        if matches!(character, '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    Ok(safe + "\n")
}
