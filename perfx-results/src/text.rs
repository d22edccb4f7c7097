//! Text for people: names that stay text, and numbers with units.

use std::fmt::Write as _;

/// Escapes whatever a terminal would act on, and the marks that reorder text.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Three significant digits and a unit.
pub fn duration(nanoseconds: f64) -> String {
    scaled(nanoseconds, &[(1e9, "s"), (1e6, "ms"), (1e3, "µs")], "ns")
}

fn scaled(number: f64, units: &[(f64, &str)], smallest: &str) -> String {
    let fitting = units.iter().find(|(scale, _)| number.abs() >= scale * 0.9995);
    let (value, unit) = fitting.map_or((number, smallest), |(scale, unit)| (number / scale, unit));
    let decimals = match value.abs() {
        _ if unit == smallest => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {unit}")
}

pub fn nanoseconds(nanoseconds: u64) -> String {
    duration(nanoseconds as f64)
}

/// Three significant digits and a decimal unit.
pub fn bytes(bytes: f64) -> String {
    scaled(bytes, &[(1e9, "GB"), (1e6, "MB"), (1e3, "kB")], "B")
}

pub fn percent(share: f64) -> String {
    match share * 100.0 {
        value @ ..9.95 => format!("{value:.1} %"),
        value => format!("{value:.0} %"),
    }
}

/// "1 call", "2 calls", "2 processes".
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

/// "a, b, c and 4 more".
pub fn some_of(items: &[String], most: usize) -> String {
    let mut text = items[..items.len().min(most)].join(", ");
    if items.len() > most {
        let _ = write!(text, " and {} more", items.len() - most);
    }
    text
}

pub fn suggestion(similar: &[String]) -> String {
    if similar.is_empty() {
        String::new()
    } else {
        format!("did you mean {}? Otherwise, ", similar.join(" or "))
    }
}

/// The three candidates that are most like `name`, if they are like it at all.
pub fn near(name: &str, candidates: Vec<String>) -> Vec<String> {
    let likeness = |candidate: &str| {
        let ends_alike = candidate.rsplit('.').next() == Some(name);
        if ends_alike { 1.0 } else { strsim::jaro_winkler(&name.to_lowercase(), &candidate.to_lowercase()) }
    };
    let short = candidates.into_iter().filter(|candidate| candidate.len() <= 256);
    let mut scored: Vec<(f64, String)> = short.map(|candidate| (likeness(&candidate), candidate)).collect();
    scored.sort_by(|left, right| right.0.total_cmp(&left.0).then_with(|| left.1.cmp(&right.1)));
    scored.dedup();
    scored.into_iter().take(3).filter(|(score, _)| *score >= 0.8).map(|(_, candidate)| candidate).collect()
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
