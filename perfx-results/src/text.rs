//! Helpers for text that people read: escaping, numbers with units, lists and spelling suggestions.

use std::fmt::Write as _;

/// A longer candidate is not suggested, since comparing two names takes quadratic time.
const MAX_SUGGESTION_BYTES: usize = 256;
const MAX_SUGGESTIONS: usize = 3;
/// The Jaro-Winkler similarity below which a candidate is not suggested.
const MIN_SIMILARITY: f64 = 0.8;

/// Returns whether this is one of the Unicode marks that break a line or change the direction of text.
pub fn is_layout_mark(character: char) -> bool {
    matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the characters that a terminal would act on, and those that reorder text.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || is_layout_mark(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Formats a number to three significant digits, in the largest of `units` that is no larger than the number.
/// `units` must be in falling order. A number below all of them is written as a whole number of `base_unit`.
fn scaled(number: f64, units: &[(f64, &str)], base_unit: &str) -> String {
    // The factor lets 999.6 round up into the next unit.
    let Some((scale, unit)) = units.iter().find(|(scale, _)| number.abs() >= scale * 0.9995) else {
        return format!("{number:.0} {base_unit}");
    };
    let value = number / scale;
    let decimals = match value.abs() {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {unit}")
}

/// Formats a time to three significant digits, such as "15.0 ms".
pub fn duration(nanoseconds: f64) -> String {
    scaled(nanoseconds, &[(1e9, "s"), (1e6, "ms"), (1e3, "µs")], "ns")
}

/// Does the same as [`duration`], for a whole number.
pub fn nanoseconds(nanoseconds: u64) -> String {
    duration(nanoseconds as f64)
}

/// Formats a size to three significant digits, in powers of 1000, such as "4.10 kB".
pub fn bytes(bytes: f64) -> String {
    scaled(bytes, &[(1e9, "GB"), (1e6, "MB"), (1e3, "kB")], "B")
}

/// Formats a share from 0 to 1 as a percentage, such as "7.0 %" or "53 %".
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        value @ ..9.95 => format!("{value:.1} %"),
        value => format!("{value:.0} %"),
    }
}

/// Groups the digits of a number in threes, such as "1,000,000".
pub fn with_commas(number: u64) -> String {
    match number {
        ..1_000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1_000), number % 1_000),
    }
}

/// Writes a number with its noun, such as "1 call", "2 calls" or "2 processes".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", plural_ending(number, noun))
}

pub fn plural_ending(number: u64, noun: &str) -> &'static str {
    match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    }
}

/// Starts the text with a capital, unless its first word is "perfx" or could be a name in code, such
/// as one with a dot or an underscore.
pub fn capitalized(text: &str) -> String {
    let first_word = text.split(' ').next().unwrap_or_default();
    let mut text = text.to_owned();
    if !matches!(first_word, "" | "perfx") && first_word.bytes().all(|letter| letter.is_ascii_lowercase()) {
        text[..1].make_ascii_uppercase();
    }
    text
}

/// Gives the text a capital and a full stop.
pub fn full_sentence(text: &str) -> String {
    capitalized(text) + if text.ends_with('.') { "" } else { "." }
}

/// Lists the first `max_items` and counts the rest, such as "a, b, c and 4 more".
pub fn some_of(items: &[String], max_items: usize) -> String {
    let mut text = items[..items.len().min(max_items)].join(", ");
    if items.len() > max_items {
        let _ = write!(text, " and {} more", items.len() - max_items);
    }
    text
}

/// Gives the start of an error's fix that offers the `similar` names, or nothing if there are none.
pub fn suggestion(similar: &[String]) -> String {
    if similar.is_empty() {
        String::new()
    } else {
        format!("did you mean {}? Otherwise, ", similar.join(" or "))
    }
}

/// Picks the few candidates that `name` could be a misspelling of, the most similar first.
pub fn similar_names(name: &str, candidates: Vec<String>) -> Vec<String> {
    let mut scored: Vec<(f64, String)> = Vec::new();
    for candidate in candidates {
        if candidate.len() > MAX_SUGGESTION_BYTES {
            continue;
        }
        let similarity = if candidate.rsplit('.').next() == Some(name) {
            1.0
        } else {
            strsim::jaro_winkler(&name.to_lowercase(), &candidate.to_lowercase())
        };
        if similarity >= MIN_SIMILARITY {
            scored.push((similarity, candidate));
        }
    }
    scored.sort_by(|left, right| right.0.total_cmp(&left.0).then_with(|| left.1.cmp(&right.1)));
    scored.dedup();
    scored.into_iter().take(MAX_SUGGESTIONS).map(|(_, candidate)| candidate).collect()
}

/// Joins the words of a command, and quotes those that a shell would not take as they are.
pub fn shell_words(words: &[String]) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_./:=,@+%".contains(letter);
    let quote = |word: &String| {
        if !word.is_empty() && word.chars().all(is_plain) {
            word.clone()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_and_letters_are_kept() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}\u{9b}𠀀"), r"é\u{1b}[2J\n\u{202e}\u{9b}𠀀");
    }

    #[test]
    fn durations_round_into_the_next_unit() {
        let shown = [0, 999, 1_000, 9_996, 999_600, 15_040_000, 3_600_000_000_000].map(nanoseconds);
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "1.00 ms", "15.0 ms", "3600 s"]);
    }
}
