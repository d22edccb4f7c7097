//! Refuses to benchmark a function that is unsafe to call repeatedly. The user declares such functions with
//! *marks*, which are the names that have `repeatable = false` in pyproject.toml.
//!
//! A call's side effects cannot be undone, so even a mark that only nearly matches causes a refusal.

use perfx_results::error::{Error, Result};
use wildmatch::WildMatch;

use super::subject::Subject;

/// Returns whether `mark` is the function's name, a glob for it, or its module or class. Case is ignored, and
/// either name may omit leading packages: `card.charge` covers `shop.pay.Card.charge`.
fn covers(mark: &str, function: &str) -> bool {
    let mark = mark.to_lowercase();
    let function = function.to_lowercase();
    let globs = [mark.clone(), format!("*.{mark}"), format!("{mark}.*"), format!("*.{mark}.*")];
    globs.iter().any(|glob| WildMatch::new(glob).matches(&function))
        || mark.ends_with(&format!(".{function}"))
}

/// Returns the error for a subject that must not be called repeatedly.
pub fn refusal(subject: &Subject) -> Error {
    let name = subject.dotted();
    Error::refusal(
        format!("{name} is marked as not repeatable, and this command would call it many times"),
        format!("time the calls that happen anyway, with `perfx trace --func {name}`"),
    )
}

/// Refuses the subject if a mark covers `name`, which is one of the subject's names.
pub fn check_marks(subject: &Subject, name: &str) -> Result<()> {
    match subject.unrepeatable.iter().find(|mark| covers(mark, name)) {
        Some(mark) => Err(refusal(subject).within(&format!("by \"{mark}\" in pyproject.toml"))),
        None => Ok(()),
    }
}

/// Returns whether `mark` looks like a misspelling of the function's `name`, or of its module or class.
fn resembles(mark: &str, name: &str) -> bool {
    let has_same_last_part = mark.rsplit('.').next() == name.rsplit('.').next();
    let mark = mark.trim_end_matches(".*").to_lowercase();
    let distance_to = |name: &str| strsim::damerau_levenshtein(&mark, &name.to_lowercase());
    let mut parents = name.match_indices('.').map(|(dot, _)| &name[..dot]);
    has_same_last_part || distance_to(name) <= 2 || parents.any(|parent| distance_to(parent) == 1)
}

/// Refuses a function if one of the `absent_marks` looks like a misspelling of one of its `names`. Those are
/// the marks whose names do not exist in the user's code.
pub fn check_spelling(names: &[&str], absent_marks: &[String]) -> Result<()> {
    for mark in absent_marks {
        if let Some(name) = names.iter().find(|name| resembles(mark, name)) {
            return Err(Error::refusal(
                format!(
                    "pyproject.toml marks {mark} as not repeatable, but nothing has that name, and it may mean {name}"
                ),
                "correct the name there, or remove its table",
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_covers_what_it_can_be_taken_to_mean() {
        for mark in [
            "shop.pay.Card.charge",
            "shop.*",
            "card.charge",
            "shop.pay",
            "pay.Card",
            "src.shop.pay.Card.charge",
            "*",
        ] {
            assert!(covers(mark, "shop.pay.Card.charge"), "{mark}");
        }
        for mark in ["shop.pay.Card.char", "shop.pa", "ard.charge", "shop.pay.Cash.charge", "shop.search.*"] {
            assert!(!covers(mark, "shop.pay.Card.charge"), "{mark}");
        }
    }

    #[test]
    fn a_misspelt_mark_of_a_module_is_noticed() {
        let is_refused = |mark: &str| check_spelling(&["shop.billing.charge"], &[mark.to_owned()]).is_err();
        assert_eq!(["shop.biling.*", "shop.biling", "shop.search.*"].map(is_refused), [true, true, false]);
    }
}
