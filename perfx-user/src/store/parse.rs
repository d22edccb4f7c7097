//! Parses a result's JSON, once it is known to fit the stack and the memory.

use perfx_common::calls::tree;
use perfx_results::error::{Error, Result};
use perfx_results::text;
use procfs::Current;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Each level of the call tree is an object and a list.
const MAX_NESTING: usize = 2 * tree::MAX_DEPTH + 32;
/// A list doubles as it grows.
const ITEM_BYTES: usize = 2 * size_of::<Value>();
/// A list or an object starts with room for several items.
const CONTAINER_BYTES: usize = 4 * size_of::<Value>();
/// A level's indentation, in the few copies that are made on the way out.
const LEVEL_BYTES: usize = 8;

/// About how much memory the value takes, which can be a hundred times its text.
/// `None` if it is nested too deep.
fn room_for(text: &str) -> Option<usize> {
    let (mut bytes, mut depth, mut room) = (text.bytes(), 0_usize, text.len());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
                    bytes.next();
                }
            }
            b'[' | b'{' if depth == MAX_NESTING => return None,
            b'[' | b'{' => (depth, room) = (depth + 1, room + CONTAINER_BYTES + depth * LEVEL_BYTES),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => room += ITEM_BYTES + depth * LEVEL_BYTES,
            _ => {}
        }
    }
    Some(room)
}

/// Refuses a result that needs more `room` than there is. `name` is for errors.
pub fn check_memory(room: usize, name: &str) -> Result<()> {
    let free =
        procfs::Meminfo::current().ok().and_then(|memory| Some(memory.mem_available? + memory.swap_free));
    // Any later allocation that failed would abort the process. This one's pages are never touched.
    let mut trial = Vec::<u8>::new();
    if free.is_some_and(|free| room as u64 > free) || trial.try_reserve_exact(room).is_err() {
        return Err(Error::refusal(
            format!("{name} needs about {} of memory, which perfx cannot get", text::bytes(room as f64)),
            "check that it is the right file, and give perfx more memory",
        ));
    }
    drop(std::hint::black_box(trial));
    Ok(())
}

/// Reads `json` as a `T`. An error has the path of the faulty key, and its line in `text` if there is one.
pub fn typed<T: DeserializeOwned>(json: &Value, text: Option<&str>) -> std::result::Result<T, String> {
    T::deserialize(json).map_err(|error| {
        let located = match text {
            Some(text) => serde_path_to_error::deserialize::<_, T>(&mut parser(text)).err(),
            None => serde_path_to_error::deserialize::<_, T>(json).err(),
        };
        located.map_or_else(|| error.to_string(), |located| located.to_string())
    })
}

/// The text's nesting must have been checked.
fn parser(text: &str) -> serde_json::Deserializer<serde_json::de::StrRead<'_>> {
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    parser
}

/// `name` is for errors.
pub fn json(text: &str, name: &str) -> Result<Value> {
    let unreadable = |why: String| Error::refusal(format!("{name} {why}"), super::AGAIN);
    let room = room_for(text).ok_or_else(|| unreadable(format!("is nested more than {MAX_NESTING} deep")))?;
    check_memory(room, name)?;
    let mut parser = parser(text);
    Value::deserialize(&mut parser).and_then(|json| parser.end().map(|()| json)).map_err(|error| {
        unreadable(match () {
            () if text.trim().is_empty() => "is empty".to_owned(),
            () if error.is_eof() => format!("is truncated: it ends at line {}", error.line()),
            () => format!("is not one JSON document: {error}"),
        })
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
