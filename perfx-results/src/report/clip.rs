//! Bounds the length of text that comes from a result, and escapes its control characters.

use crate::text::printable;

/// Shortens text by cutting out its middle, since the end of a path or a dotted name says most. Returns
/// `None` if the text is short enough.
fn without_middle(text: &str, max_chars: usize) -> Option<String> {
    let head_end = text.char_indices().nth(max_chars / 2)?.0;
    let tail_start = text.char_indices().nth_back(max_chars / 2)?.0;
    (head_end < tail_start).then(|| format!("{}…{}", &text[..head_end], &text[tail_start..]))
}

fn clip(text: &str, max_chars: usize) -> String {
    let escaped = printable(without_middle(text, max_chars).as_deref().unwrap_or(text));
    // An escape is longer than the character that it stands for, so the text may need a second cut.
    if escaped.chars().count() > max_chars + 2 {
        without_middle(&escaped, max_chars).unwrap_or(escaped)
    } else {
        escaped
    }
}

/// Clips text that has little room, such as a chart's legend.
pub fn label(text: &str) -> String {
    clip(text, 120)
}

/// Clips a function's name, a path, a title or a table's cell.
pub fn name(text: &str) -> String {
    clip(text, 300)
}

/// Clips a warning, a reason or other prose.
pub fn sentence(text: &str) -> String {
    clip(text, 1_000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_its_ends_and_escapes_count_towards_its_length() {
        let clipped = label(&format!("pkg.{}.fn", "\x1b".repeat(100)));
        assert!(clipped.starts_with("pkg.") && clipped.ends_with("fn") && clipped.chars().count() < 125);
        assert_eq!(label(&clipped), clipped);
    }
}
