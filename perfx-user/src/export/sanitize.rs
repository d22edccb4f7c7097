//! Makes text from the target safe to pass to another system.

use perfx_results::text;

const MAX_CHARACTERS: usize = 200;

/// Escapes everything in a name that a terminal would act on. If the name is then too long, an ellipsis
/// replaces its middle.
pub fn sanitize_name(name: &str) -> String {
    let characters: Vec<char> = text::printable(name).chars().collect();
    if characters.len() <= MAX_CHARACTERS {
        return characters.into_iter().collect();
    }
    let start = &characters[..MAX_CHARACTERS / 2];
    let end = &characters[characters.len() + 1 - MAX_CHARACTERS / 2..];
    start.iter().chain(&['…']).chain(end).collect()
}

/// Sanitizes a name for a label. Two names can become equal when they are cut or escaped, so a name that is
/// taken gets `number` as a suffix.
pub fn unique_name(name: &str, number: usize, is_taken: impl Fn(&str) -> bool) -> String {
    let mut unique = sanitize_name(name);
    while is_taken(&unique) {
        unique = format!("{unique}~{number}");
    }
    unique
}
