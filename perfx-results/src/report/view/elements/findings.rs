//! The list of findings with which a report opens.

use serde::Serialize;

use super::text::Text;

#[derive(Serialize)]
pub struct FindingList {
    pub items: Vec<ListedFinding>,
    /// The sentence that stands in place of an empty list. It has no full stop.
    pub plain_summary: Text,
}

#[derive(Serialize)]
pub struct ListedFinding {
    /// One sentence, with no full stop.
    pub summary: Text,
    /// The lines of the user's code that lead to the culprit. It may be empty.
    pub path: Text,
    pub is_estimate: bool,
    /// The time at stake, with its unit.
    pub time: String,
    /// The cause whose colour the finding has.
    pub hue: &'static str,
    /// The anchor of the section that has the evidence.
    pub link: Option<String>,
}
