//! The view of what `perfx doctor` finds.

use super::elements::{Card, Column, Limit, Section, Table, View};
use crate::model::diagnosis::{Diagnosis, Status};

fn status_word(status: Status) -> &'static str {
    match status {
        Status::Ok => "ok",
        Status::Warning => "warn",
        Status::Unavailable => "n/a",
        Status::Failed => "FAIL",
    }
}

pub fn view(diagnosis: &Diagnosis) -> View {
    let table = Table::of(&diagnosis.checks, Limit::NONE)
        .headless()
        .column(Column::words("status").width(4), |check| status_word(check.status))
        .column(Column::words("check").width(18), |check| &*check.name)
        .column(Column::words("detail").wrapping(), |check| check.detail.clone())
        // With this indent, the text after "fix:" lines up with the details above it.
        .sparse_column(Column::words("fix:").below(19).repeating_title().wrapping(), |check| {
            check.fix.clone()
        });
    View {
        kind: "doctor".to_owned(),
        sections: vec![Section::new("", [Card::untitled(table)])],
        ..View::default()
    }
}
