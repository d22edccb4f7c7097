//! Counts one function's errors by the class of their exceptions.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use perfx_results::model::value::RaisedException;
use perfx_results::model::{Call, FunctionResult, Keyed};

use crate::trace::pipeline::completed_call::CompletedCall;

/// As a key in JSON, this name would make the counts look unavailable.
const RESERVED_NAME: &str = "unavailable";

#[derive(Default)]
pub struct Errors {
    by_class: BTreeMap<String, u64>,
    /// The first call to end in each class.
    pub first_calls: Vec<Call>,
}

impl Errors {
    /// Adds a call that has ended in an exception.
    pub(super) fn add(&mut self, call: &CompletedCall) {
        let mut class = call.exception().map_or(RaisedException::UNKNOWN, |exception| &exception.class);
        let is_full = self.by_class.len() >= RaisedException::MAX_CLASSES;
        if class == RESERVED_NAME || is_full && !self.by_class.contains_key(class) {
            class = RaisedException::OTHER;
        }
        if let Some(errors) = self.by_class.get_mut(class) {
            *errors += 1;
            return;
        }
        self.by_class.insert(class.to_owned(), 1);
        if call.exception().is_some() && self.first_calls.len() < FunctionResult::MAX_FAILED_CALLS {
            self.first_calls.push(call.describe());
        }
    }

    /// Returns whether there are errors, and the class of none is known.
    pub fn are_all_unknown(&self) -> bool {
        !self.by_class.is_empty() && self.first_calls.is_empty()
    }

    /// Returns the number of errors of each class, the most frequent first.
    pub fn by_class(&self) -> Keyed<u64> {
        let mut classes: Vec<_> =
            self.by_class.iter().map(|(class, &errors)| (class.clone().into(), errors)).collect();
        classes.sort_by_key(|(_, errors)| Reverse(*errors));
        Keyed(classes)
    }
}
