//! Sends calls to the systems that a fleet already runs. Nothing here waits for them while tracing.

pub mod otlp;
pub mod prometheus;
pub mod split;
pub mod tail;

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::text;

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

/// What is counted stays of use even if another thread has panicked.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
