//! Sends calls to the systems that a fleet already runs. Nothing here waits for them while tracing.

pub mod otlp;
pub mod prometheus;

use perfx_results::text;

const MAX_TEXT: usize = 200;

/// A name from the target, for another system to show: of a bounded length, with nothing in it
/// that a terminal would act on. A longer one loses its middle.
fn inert(name: &str) -> String {
    let characters: Vec<char> = text::printable(name).chars().collect();
    if characters.len() <= MAX_TEXT {
        return characters.into_iter().collect();
    }
    let (start, end) = (&characters[..MAX_TEXT / 2], &characters[characters.len() + 1 - MAX_TEXT / 2..]);
    start.iter().chain(&['…']).chain(end).collect()
}
