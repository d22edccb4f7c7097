//! The table of the peers and the files that some calls used.

use super::elements::{Card, Cell, Column, Limit, Table, Text};
use crate::model::blocker::PeerUse;
use crate::text::{duration, with_commas};

const ROWS: Limit = Limit { summary: 5, full: 20 };

/// `calls` is the number of calls that the figures are the sums of.
pub fn card(peers: &[PeerUse], calls: u64) -> Card {
    let calls = calls.max(1) as f64;
    let round_trips = |used: &PeerUse| {
        let mean = used.round_trips as f64 / calls;
        let figure = if mean < 10.0 && mean.fract() > 0.0 {
            format!("{mean:.2}")
        } else {
            with_commas(mean.round() as u64)
        };
        (used.round_trips > 0).then_some(figure)
    };
    let table = Table::top(peers, ROWS)
        .column(Column::name("peer or file"), |used| Cell::code(&used.peer))
        .sparse_column(Column::name(Text::detail("line")).after(" at "), |used| {
            used.place.as_ref().map(|place| Cell::code(place.to_string()))
        })
        .sparse_column(Column::figure("round trips").width(11), |used| round_trips(used))
        .sparse_column(Column::figure("waiting").width(7), |used| {
            (used.time_ns > 0).then(|| duration(used.time_ns as f64 / calls))
        });
    Card::new("Peers and files, in a mean call").with(table)
}
