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
