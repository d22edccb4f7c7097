//! Parses a result's JSON, after checking that the parse will neither overflow the stack nor run out of
//! memory.

use perfx_common::calls::tree;
use perfx_results::error::{Error, Result};
use perfx_results::text;
use procfs::Current;
use serde::Deserialize;
use serde_json::Value;

pub const WRITE_IT_AGAIN: &str = "write it again, with `perfx baseline --output FILE` or `--format json`";

/// The deepest result is a full call tree, in which each level is an object and a list.
const MAX_NESTING: usize = 2 * tree::MAX_DEPTH + 32;
/// The estimated memory for one item of a list. It is twice an item's size, since a list's capacity doubles
/// as the list grows.
const ITEM_BYTES: usize = 2 * size_of::<Value>();
/// The memory for a list or an object, which starts with room for several items.
const CONTAINER_BYTES: usize = 4 * size_of::<Value>();
/// The estimated memory for each level of an item's depth. When the JSON is written out again, each level
/// adds indentation to the item's line, and a few copies of that text are made.
const LEVEL_BYTES: usize = 8;

/// Estimates how many bytes the parsed value takes, which can be a hundred times its text. Returns `None` if
/// the text is nested too deep.
fn memory_needed(text: &str) -> Option<usize> {
    let mut needed = text.len();
    let mut depth = 0_usize;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            // A string is skipped up to its closing quote, passing over each escaped character.
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
                    bytes.next();
                }
            }
            b'[' | b'{' if depth == MAX_NESTING => return None,
            b'[' | b'{' => {
                needed += CONTAINER_BYTES + depth * LEVEL_BYTES;
                depth += 1;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => needed += ITEM_BYTES + depth * LEVEL_BYTES,
            _ => {}
        }
    }
    Some(needed)
}

/// Refuses a result that needs more memory than perfx can get. `name` is for errors.
pub fn check_memory(needed_bytes: usize, name: &str) -> Result<()> {
    let free =
        procfs::Meminfo::current().ok().and_then(|memory| Some(memory.mem_available? + memory.swap_free));
    // An allocation that failed during the parse would abort perfx, so the whole amount is reserved now as a
    // trial, which can fail harmlessly. The trial's pages are never touched.
    let mut trial = Vec::<u8>::new();
    if free.is_some_and(|free| needed_bytes as u64 > free) || trial.try_reserve_exact(needed_bytes).is_err() {
        return Err(Error::refusal(
            format!(
                "{name} needs about {} of memory, which perfx cannot get",
                text::bytes(needed_bytes as f64)
            ),
            "check that it is the right file, and give perfx more memory",
        ));
    }
    drop(std::hint::black_box(trial));
    Ok(())
}

/// Parses one JSON document. `name` is for errors.
pub fn json(text: &str, name: &str) -> Result<Value> {
    let unreadable = |why: &str| Error::refusal(format!("{name} {why}"), WRITE_IT_AGAIN);
    let Some(needed_bytes) = memory_needed(text) else {
        return Err(unreadable(&format!("is nested more than {MAX_NESTING} deep")));
    };
    check_memory(needed_bytes, name)?;
    let mut parser = serde_json::Deserializer::from_str(text);
    // serde's own limit is too low for a full call tree, and the nesting has just been checked.
    parser.disable_recursion_limit();
    Value::deserialize(&mut parser).and_then(|json| parser.end().map(|()| json)).map_err(|error| {
        let why = if text.trim().is_empty() {
            "is empty".to_owned()
        } else if error.is_eof() {
            format!("is truncated: it ends at line {}", error.line())
        } else {
            format!("is not one JSON document: {error}")
        };
        unreadable(&why).with_source(error)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_brackets_outside_strings_count_as_nesting() {
        let parses = |depth: usize, inner: &str| {
            json(&format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth)), "it").is_ok()
        };
        assert!(parses(MAX_NESTING, r#""[\"[", "\\""#) && !parses(MAX_NESTING + 1, ""));
        assert!(!parses(MAX_NESTING, r#""]\"]", "\\", []"#) && !parses(0, "1 2"));
    }
}
