//! Text of bounded length, and numbers in the unit that their key ends in.

use crate::text::{bytes, duration, plural_ending, printable};

pub type Show = fn(f64) -> String;

/// Both ends stay, since a path or a dotted name says most at its end.
fn clip(text: &str, most: usize) -> String {
    let ends = |text: &str| {
        let head = text.char_indices().nth(most / 2)?.0;
        let tail = text.char_indices().nth_back(most / 2)?.0;
        (head < tail).then(|| format!("{}…{}", &text[..head], &text[tail..]))
    };
    // Escapes are longer than what they stand for.
    let safe = printable(ends(text).as_deref().unwrap_or(text));
    if safe.chars().count() > most + 2 { ends(&safe).unwrap_or(safe) } else { safe }
}

pub fn label(text: &str) -> String {
    clip(text, 120)
}

pub fn name(text: &str) -> String {
    clip(text, 300)
}

pub fn sentence(text: &str) -> String {
    clip(text, 1_000)
}

/// A first word that could be a name, with its dot or its underscore, stays as it is.
pub fn capitalized(text: &str) -> String {
    let mut text = sentence(text);
    if text.split(' ').next().is_some_and(|word| word.bytes().all(|letter| letter.is_ascii_lowercase()))
        && let Some(first) = text.get_mut(..1)
    {
        first.make_ascii_uppercase();
    }
    text
}

pub fn full_sentence(text: &str) -> String {
    capitalized(text) + if text.ends_with('.') { "" } else { "." }
}

pub fn more(left_out: usize) -> Option<String> {
    (left_out > 0).then(|| format!("And {} more; --format json has them all.", whole(left_out as u64)))
}

/// Such as "1,000 calls".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", whole(number), plural_ending(number, noun))
}

/// Such as 1,000,000.
pub fn whole(number: u64) -> String {
    match number {
        ..1_000 => number.to_string(),
        _ => format!("{},{:03}", whole(number / 1_000), number % 1_000),
    }
}

pub fn plain(number: f64) -> String {
    match number.abs() {
        1e15.. => format!("{number:.2e}"),
        size @ 1e3.. => format!("{}{}", if number < 0.0 { "-" } else { "" }, whole(size.round() as u64)),
        _ if number.fract() == 0.0 => format!("{number}"),
        ..0.01 => format!("{number:.1e}"),
        ..10.0 => format!("{number:.2}"),
        _ => format!("{number:.1}"),
    }
}

const UNITS: [(&str, Show); 8] = [
    ("ns", duration),
    ("bytes_per_second", |rate| bytes(rate) + "/s"),
    ("bytes", bytes),
    ("percent", |value| plain(value) + " %"),
    ("watts", |value| plain(value) + " W"),
    ("joules", |value| plain(value) + " J"),
    ("celsius", |value| plain(value) + " °C"),
    ("hertz", |value| plain(value / 1e6) + " MHz"),
];

fn split(key: &str) -> (&str, Show) {
    let stem = |&(unit, show): &(&str, Show)| match key.strip_suffix(unit)? {
        "" => Some((key, show)),
        stem => Some((stem.strip_suffix('_')?, show)),
    };
    UNITS.iter().find_map(stem).unwrap_or((key, plain))
}

/// For a metric's key, or for the name of a unit.
pub fn of(key: &str) -> Show {
    split(key).1
}

/// The key without its unit.
pub fn words(key: &str) -> String {
    name(split(key).0).replace('_', " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_the_unit() {
        let keys = ["gpu_time_ns", "rx_bytes_per_second", "clock_hertz", "gc_gen0_collections", "bytes"];
        assert_eq!(keys.map(|key| of(key)(2e6)), ["2.00 ms", "2.00 MB/s", "2 MHz", "2,000,000", "2.00 MB"]);
    }

    #[test]
    fn a_long_name_keeps_its_ends_and_escapes_count_towards_its_length() {
        let clipped = label(&format!("pkg.{}.fn", "\x1b".repeat(100)));
        assert!(clipped.starts_with("pkg.") && clipped.ends_with("fn") && clipped.chars().count() < 125);
        assert_eq!(label(&clipped), clipped);
    }
}
