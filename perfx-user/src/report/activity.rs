//! What the calls asked of a GPU's driver and of compilers, for a terminal.

use crate::model::run::Figures;

/// `figure` finds a metric by its key.
pub fn lines<N>(
    _metrics: &crate::model::Keyed<crate::model::Measured<crate::model::Distribution<N>>>,
) -> Vec<String> {
    let _: Option<Figures> = None;
    Vec::new()
}
