//! Reads figures out of perfx's JSON results.

use serde_json::{Value, json};

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

/// Returns whether `found` is a number within `tolerance`, a fraction, of `expected`.
pub fn is_within(found: &Value, expected: f64, tolerance: f64) -> bool {
    found.as_f64().is_some_and(|found| (found - expected).abs() <= expected * tolerance)
}

/// Lists the losses that occurred, each as its reason and its count, such as `end_not_seen=2`.
pub fn losses(result: &Value) -> Vec<String> {
    let lost = result["lost"].as_object().unwrap().iter().filter(|(_, count)| **count != 0);
    lost.map(|(cause, count)| format!("{cause}={count}")).collect()
}

/// Maps each function's name to its calls and errors.
pub fn counts(result: &Value) -> Value {
    let functions = result["functions"].as_array().unwrap().iter();
    functions
        .map(|one| (one["name"].as_str().unwrap().to_owned(), json!([one["calls"], one["errors"]])))
        .collect()
}

/// Writes a call tree as text, such as `a 1(b 2, c 1)`, with only the last part of each name.
pub fn outline(nodes: &Value) -> String {
    let describe = |node: &Value| {
        let name = node["function"].as_str().unwrap().rsplit(['.', ':']).next().unwrap();
        let children = Some(outline(&node["children"])).filter(|children| !children.is_empty());
        format!(
            "{name} {}{}",
            node["calls"],
            children.map_or_else(String::new, |children| format!("({children})"))
        )
    };
    let mut parts: Vec<String> = nodes.as_array().unwrap().iter().map(describe).collect();
    parts.sort();
    parts.join(", ")
}

/// Writes the function, file and line of an entry in a result, such as `f app.py:3`.
pub fn place(entry: &Value) -> String {
    let last = |key: &str, separator| {
        entry[key].as_str().unwrap_or("?").rsplit(separator).next().unwrap().to_owned()
    };
    format!("{} {}:{}", last("function", '.'), last("file", '/'), entry["line"])
}

/// Returns the share of a function's wall time that has one of these causes.
pub fn share(function: &Value, causes: &[&str]) -> f64 {
    let parts =
        function["explanation"]["parts"].as_array().unwrap_or_else(|| panic!("{}", function["explanation"]));
    parts
        .iter()
        .filter(|part| causes.iter().any(|cause| part["cause"] == *cause))
        .map(|part| number(&part["share"]))
        .sum()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list"))
}

pub fn contains_text(text: &Value, part: &str) -> bool {
    text.as_str().is_some_and(|text| text.contains(part))
}

/// Finds a function in the result of `perfx top`.
pub fn sampled_function<'a>(result: &'a Value, selector: &str) -> &'a Value {
    let mut functions = result["functions"].as_array().unwrap().iter();
    functions.find(|one| one["selector"] == selector).unwrap_or_else(|| panic!("no {selector} in {result}"))
}
