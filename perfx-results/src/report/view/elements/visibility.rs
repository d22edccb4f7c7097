//! Whether an element appears in the summary, in the full report, or in both.
//!
//! The console shows the *summary*, which fits 80 columns. Markdown and HTML show the *full* report.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visibility {
    pub in_summary: bool,
    pub in_full: bool,
}

impl Visibility {
    pub const ALWAYS: Self = Self { in_summary: true, in_full: true };
    /// The summary has no room for the element.
    pub const DETAIL: Self = Self { in_summary: false, in_full: true };
    /// Only the summary has the element. The full report either gives the same fact in another place, or has
    /// reached its [`Limit`].
    pub const SUMMARY_ONLY: Self = Self { in_summary: true, in_full: false };

    /// Gives `ALWAYS` if the summary is to have the element, and otherwise `DETAIL`.
    pub fn detail_unless(in_summary: bool) -> Self {
        Self { in_summary, in_full: true }
    }

    pub fn intersect(self, other: Self) -> Self {
        Self { in_summary: self.in_summary && other.in_summary, in_full: self.in_full && other.in_full }
    }
}

impl Default for Visibility {
    fn default() -> Self {
        Self::ALWAYS
    }
}

/// How many items of a list the summary and the full report show.
#[derive(Clone, Copy)]
pub struct Limit {
    pub summary: usize,
    pub full: usize,
}

impl Limit {
    pub const NONE: Self = Self { summary: usize::MAX, full: usize::MAX };

    /// Limits only the full report, whose size must stay bounded however large the result is.
    pub const fn in_full(full: usize) -> Self {
        Self { summary: usize::MAX, full }
    }

    /// The larger of the two limits.
    pub fn longest(self) -> usize {
        self.summary.max(self.full)
    }

    pub fn visibility_of(self, index: usize) -> Visibility {
        Visibility { in_summary: index < self.summary, in_full: index < self.full }
    }
}
