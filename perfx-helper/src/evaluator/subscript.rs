//! Makes 3.11 pass every call of a traced `__getitem__` to the frame evaluator.
//!
//! Python 3.11 inlines a hot `__getitem__` without checking for an evaluator. It does so only if the
//! function's version number fits in a 16-bit cache field, so the helper gives the function a larger
//! number.

use crate::hook::{CodeRule, flag};
use crate::mailbox::settings;
use crate::python::{Object, field};
use crate::static_cell::Shared;

/// The helper's version numbers start far above any that Python will hand out.
const FIRST_VERSION: u32 = 0xff00_0000;

static NEXT_VERSION: Shared<u32> = Shared::new(FIRST_VERSION);

/// Keeps the function of a new rule from being inlined, if it is a `__getitem__` whose function object is
/// known.
pub unsafe fn apply_rule(rule: &CodeRule) {
    if rule.flags & flag::SUBSCRIPT != 0 && rule.detail != 0 {
        keep_from_inlining(rule.detail as Object);
    }
}

pub unsafe fn keep_from_inlining(function: Object) {
    let version = field::<u32>(function, settings().function_version);
    if *version <= u16::MAX.into() {
        *version = NEXT_VERSION.replace(NEXT_VERSION.get().wrapping_add(1) | FIRST_VERSION);
    }
}
