//! A statement with an optional label, such as "Lost: nothing".

use serde::Serialize;

use super::text::Text;

#[derive(Default, Serialize)]
pub struct Fact {
    /// The label has no colon, and may be empty. It is not clipped, so it must not hold a name from a result.
    pub label: String,
    pub text: Text,
    #[serde(skip)]
    pub kind: FactKind,
    /// On the console, this many spaces come before the label.
    #[serde(skip)]
    pub indent: usize,
    /// On the console, the label and its colon are padded to this width.
    #[serde(skip)]
    pub label_width: usize,
    /// On the console, the fact stays on one line however long it is.
    #[serde(skip)]
    pub is_one_line: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum FactKind {
    #[default]
    Statement,
    /// The fact is one item of a bulleted list.
    ListItem,
    /// The fact says what to do, so the full report sets it apart from the evidence.
    Advice,
}

impl Fact {
    pub fn new(label: impl Into<String>, text: impl Into<Text>) -> Self {
        Self { label: label.into(), text: text.into(), ..Self::default() }
    }

    pub fn unlabelled(text: impl Into<Text>) -> Self {
        Self::new("", text)
    }

    pub fn list_item(text: impl Into<Text>) -> Self {
        Self { kind: FactKind::ListItem, ..Self::unlabelled(text) }
    }

    pub fn advice(text: impl Into<Text>) -> Self {
        Self { kind: FactKind::Advice, ..Self::new("Advice", text) }
    }

    pub fn indent(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    pub fn label_width(self, label_width: usize) -> Self {
        Self { label_width, ..self }
    }

    pub fn one_line(self) -> Self {
        Self { is_one_line: true, ..self }
    }
}
