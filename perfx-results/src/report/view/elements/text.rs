//! A piece of plain text in two forms: one for the console's summary, and one for the full report.

use serde::{Serialize, Serializer};

use super::visibility::{Limit, Visibility};
use crate::report::clip;
use crate::text::{plural_ending, with_commas};

/// Text with a form for the summary and a form for the full report. The two are usually the same. An empty
/// form leaves the text out of that report.
#[derive(Clone, Debug, Default)]
pub struct Text {
    summary: String,
    full: String,
}

impl<T: AsRef<str>> From<T> for Text {
    fn from(text: T) -> Self {
        Self::abridged(text.as_ref(), text.as_ref())
    }
}

impl Text {
    /// Makes text that is worded differently in the summary, which has less room and fewer headings.
    pub fn abridged(summary: impl Into<String>, full: impl Into<String>) -> Self {
        Self { summary: summary.into(), full: full.into() }
    }

    /// Makes text that the summary leaves out.
    pub fn detail(text: impl Into<String>) -> Self {
        Self::abridged("", text)
    }

    /// Makes text that the full report leaves out, because it says the same in another place.
    pub fn summary_only(text: impl Into<String>) -> Self {
        Self::abridged(text, "")
    }

    /// Makes text with counts in it. `write` is given the function that formats them, since only
    /// the full report has room to group their digits.
    pub fn with_numbers(write: impl Fn(fn(u64) -> String) -> String) -> Self {
        Self::abridged(write(|number| number.to_string()), write(with_commas))
    }

    pub fn number(number: u64) -> Self {
        Self::with_numbers(|format| format(number))
    }

    /// Writes a number with its noun, such as "2 calls".
    pub fn count(number: u64, noun: &str) -> Self {
        Self::with_numbers(|format| format!("{} {noun}{}", format(number), plural_ending(number, noun)))
    }

    /// Says how many of `total` items the limit leaves out. It is empty if they all fit.
    pub fn more(total: usize, limit: Limit) -> Self {
        let sentence = |shown: usize| match total.saturating_sub(shown) {
            0 => Self::default(),
            more => {
                Self::number(more as u64).map(|more| format!("and {more} more; --format json has them all"))
            }
        };
        Self::abridged(sentence(limit.summary).summary, sentence(limit.full).full)
    }

    /// Rewrites each form that is not empty.
    pub fn map(self, rewrite: impl Fn(String) -> String) -> Self {
        let unless_empty = |form: String| if form.is_empty() { form } else { rewrite(form) };
        Self { summary: unless_empty(self.summary), full: unless_empty(self.full) }
    }

    /// Empties the forms that `visibility` excludes.
    pub fn shown(mut self, visibility: Visibility) -> Self {
        if !visibility.in_summary {
            self.summary.clear();
        }
        if !visibility.in_full {
            self.full.clear();
        }
        self
    }

    /// Clips the full form to the limit for a name, which is shorter than the usual limit for a sentence.
    pub(super) fn clipped_as_name(self) -> Self {
        Self { full: clip::name(&self.full), ..self }
    }

    /// Returns the text as the console shows it. It is neither escaped nor clipped.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// Returns the text as Markdown and HTML show it, with control characters escaped and the length bounded.
    pub fn full(&self) -> String {
        clip::sentence(&self.full)
    }

    pub fn is_in_full(&self) -> bool {
        !self.full.is_empty()
    }
}

/// The HTML templates see only the full form.
impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.full())
    }
}
