//! The cards on how each side was built.

use super::elements::Card;
use crate::model::build::Build;

pub fn cards(_builds: &[Build]) -> Vec<Card> {
    Vec::new()
}
