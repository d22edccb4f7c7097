//! The warnings of one result, as its keys `warnings` and `warning_codes` hold them.

use std::ops::Deref;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::codes::Warning;

/// The code of a warning from a result that was written before warnings had codes.
const UNKNOWN_CODE: &str = "unknown";

/// The texts and the codes of a result's warnings. The two lists always have the same length.
///
/// A stored warning cannot be turned back into a [`Warning`], so it is kept as strings. That also preserves
/// the codes that only a later perfx knows. The list dereferences to its texts.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct WarningList {
    /// What a reader must know before trusting the result. The wording may change between releases.
    #[serde(rename = "warnings")]
    texts: Vec<String>,
    /// A stable code for each entry of `warnings`, in the same order. docs/how-to/troubleshooting.md explains
    /// them.
    #[serde(rename = "warning_codes", default)]
    codes: Vec<String>,
}

impl WarningList {
    pub fn push(&mut self, warning: &Warning) {
        self.push_stored(warning.code(), warning.to_string());
    }

    /// Adds a warning that was taken from another result, with the code that it had there.
    pub fn push_stored(&mut self, code: &str, text: String) {
        self.codes.push(code.to_owned());
        self.texts.push(text);
    }

    pub fn codes(&self) -> &[String] {
        &self.codes
    }

    /// Each warning's code and text.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.codes.iter().map(String::as_str).zip(self.texts.iter().map(String::as_str))
    }

    /// Keeps only the first of the warnings that have the same text. If its code is `unknown`, it takes the
    /// code of a later copy.
    pub fn remove_repetitions(&mut self) {
        let mut codes_by_text: IndexMap<String, String> = IndexMap::new();
        for (text, code) in self.texts.drain(..).zip(self.codes.drain(..)) {
            let kept = codes_by_text.entry(text).or_insert_with(|| UNKNOWN_CODE.to_owned());
            if kept == UNKNOWN_CODE {
                *kept = code;
            }
        }
        (self.texts, self.codes) = codes_by_text.into_iter().unzip();
    }

    pub fn append(&mut self, mut other: Self) {
        self.texts.append(&mut other.texts);
        self.codes.append(&mut other.codes);
    }
}

impl Deref for WarningList {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.texts
    }
}

impl Extend<Warning> for WarningList {
    fn extend<I: IntoIterator<Item = Warning>>(&mut self, warnings: I) {
        for warning in warnings {
            self.push(&warning);
        }
    }
}

impl FromIterator<Warning> for WarningList {
    fn from_iter<I: IntoIterator<Item = Warning>>(warnings: I) -> Self {
        let mut list = Self::default();
        list.extend(warnings);
        list
    }
}

impl<'de> Deserialize<'de> for WarningList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Stored {
            #[serde(default)]
            warnings: Vec<String>,
            #[serde(default)]
            warning_codes: Vec<String>,
        }
        // The list is a flattened field, so serde's own error would not name the key.
        let Stored { warnings: texts, warning_codes: mut codes } = Stored::deserialize(deserializer)
            .map_err(|error| D::Error::custom(format!("warnings or warning_codes: {error}")))?;
        // The lengths differ if an older perfx wrote the result, since it wrote no codes, or if an older
        // perfx merged results, since it kept only the first result's codes. Codes and texts cannot then be
        // paired.
        if codes.len() != texts.len() {
            codes = vec![UNKNOWN_CODE.to_owned(); texts.len()];
        }
        Ok(Self { texts, codes })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(json: &Value) -> WarningList {
        WarningList::deserialize(json).unwrap()
    }

    #[test]
    fn stored_codes_are_trusted_only_if_there_is_one_for_each_warning() {
        assert_eq!(read(&json!({"warnings": ["a", "b"]})).codes(), ["unknown", "unknown"]);
        assert_eq!(
            read(&json!({"warnings": ["a", "b"], "warning_codes": ["noisy"]})).codes(),
            ["unknown"; 2]
        );
        assert_eq!(
            read(&json!({"warnings": ["a"], "warning_codes": ["from_later"]})).codes(),
            ["from_later"]
        );
    }

    #[test]
    fn removing_repetitions_keeps_the_lists_aligned_and_prefers_a_known_code() {
        let mut list = read(&json!({"warnings": ["old", Warning::DebugBuild.to_string()]}));
        list.extend([Warning::DebugBuild, Warning::TableFull, Warning::TableFull]);
        list.remove_repetitions();
        assert_eq!(list.codes(), ["unknown", "debug_build", "table_full"]);
        assert_eq!(
            *list,
            ["old".to_owned(), Warning::DebugBuild.to_string(), Warning::TableFull.to_string()]
        );
    }
}
