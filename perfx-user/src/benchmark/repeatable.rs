//! Matches a function against the names that the configuration marks as not repeatable.
//!
//! A call that should not have been made cannot be taken back, so a name that comes close is a match.

use perfx_results::error::{Error, Result};
use wildmatch::WildMatch;

use super::subject::Subject;

/// Whether `mark` is the function's name, a glob for it, or its module or class. Case is ignored, and either
/// name may lack the packages that the other starts with.
fn covers(mark: &str, function: &str) -> bool {
    let mark = mark.to_lowercase();
    let function = function.to_lowercase();
    let globs = [mark.clone(), format!("*.{mark}"), format!("{mark}.*"), format!("*.{mark}.*")];
    globs.iter().any(|glob| WildMatch::new(glob).matches(&function))
        || mark.ends_with(&format!(".{function}"))
}

/// Refuses the subject if `name`, which is one of its names, is marked.
pub fn check(subject: &Subject, name: &str) -> Result<()> {
    let Some(mark) = subject.unrepeatable.iter().find(|mark| covers(mark, name)) else { return Ok(()) };
    subject.check_repeatable(false).map_err(|error| error.within(&format!("by \"{mark}\" in pyproject.toml")))
}

/// Refuses a function, known by `names`, if one of the marks that name nothing was probably meant for it.
pub fn check_spelling(names: &[&str], absent_marks: &[String]) -> Result<()> {
    for mark in absent_marks {
        let resembles = |name: &&&str| {
            let same_ending = mark.rsplit('.').next() == name.rsplit('.').next();
            // The mark may be meant for the function's module or class.
            let holders = name.match_indices('.').map(|(dot, _)| &name[..dot]);
            let mark = mark.trim_end_matches(".*").to_lowercase();
            let is_near = |name: &str| strsim::damerau_levenshtein(&mark, &name.to_lowercase());
            same_ending || is_near(name) <= 2 || holders.map(is_near).any(|distance| distance == 1)
        };
        if let Some(name) = names.iter().find(resembles) {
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
