//! Finds what to report for a code object: its stored rule, or else one for a copy or for a callee.

use crate::hook::CodeRule;
use crate::python::Object;
use crate::recorder::callees;
use crate::{copies, rules};

/// Returns the rule for `code`. `frame` is asked only if the code may be a copy, and may return null.
#[inline(always)]
pub unsafe fn rule_for(code: Object, frame: impl FnOnce() -> Object) -> Option<CodeRule> {
    match rules::find(code) {
        Some(rule) if rule.is_timed() => Some(rule),
        _ => unstored_rule_for(code, frame),
    }
}

#[inline(never)]
unsafe fn unstored_rule_for(code: Object, frame: impl FnOnce() -> Object) -> Option<CodeRule> {
    let rule = copies::rule_for(code, frame);
    if rule.is_some_and(|rule| rule.is_timed()) {
        return rule;
    }
    let Some(function) = callees::find(code) else { return rule };
    Some(CodeRule { code: code as u64, function, ..rule.unwrap_or_default() })
}
