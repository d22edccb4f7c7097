//! Refuses to benchmark a function that is unsafe to call repeatedly, by its marks in pyproject.toml.

use perfx_host::config::marks::{covers, resembles};
use perfx_results::error::{Error, Result};

use super::subject::Subject;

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
    fn a_misspelt_mark_of_a_module_is_noticed() {
        let is_refused = |mark: &str| check_spelling(&["shop.billing.charge"], &[mark.to_owned()]).is_err();
        assert_eq!(["shop.biling.*", "shop.biling", "shop.search.*"].map(is_refused), [true, true, false]);
    }
}
