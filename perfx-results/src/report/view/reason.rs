//! The sections on what accounts for each regression.

use super::elements::Section;
use crate::model::reason::Reason;

pub fn sections(_reasons: &[Reason]) -> Vec<Section> {
    Vec::new()
}
