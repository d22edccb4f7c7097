//! A *mark* is a name that has `repeatable = false` in pyproject.toml. It declares functions unsafe to call
//! repeatedly.
//!
//! A call's side effects cannot be undone, so even a mark that only nearly matches causes a refusal.

use wildmatch::WildMatch;

/// Returns whether `mark` is the function's name, a glob for it, or its module or class. Case is ignored, and
/// either name may omit leading packages: `card.charge` covers `shop.pay.Card.charge`.
pub fn covers(mark: &str, function: &str) -> bool {
    let mark = mark.to_lowercase();
    let function = function.to_lowercase();
    let globs = [mark.clone(), format!("*.{mark}"), format!("{mark}.*"), format!("*.{mark}.*")];
    globs.iter().any(|glob| WildMatch::new(glob).matches(&function))
        || mark.ends_with(&format!(".{function}"))
}

/// Returns whether `mark` looks like a misspelling of the function's `name`, or of its module or class.
pub fn resembles(mark: &str, name: &str) -> bool {
    let has_same_last_part = mark.rsplit('.').next() == name.rsplit('.').next();
    let mark = mark.trim_end_matches(".*").to_lowercase();
    let distance_to = |name: &str| strsim::damerau_levenshtein(&mark, &name.to_lowercase());
    let mut parents = name.match_indices('.').map(|(dot, _)| &name[..dot]);
    has_same_last_part || distance_to(name) <= 2 || parents.any(|parent| distance_to(parent) == 1)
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
}
