//! The cards on how each side was built.

use super::elements::{Card, Fact};
use crate::model::build::Build;
use crate::text::some_of;

const MAX_BUILDS: usize = 8;
const MAX_PACKAGES: usize = 300;

fn card(build: &Build) -> Card {
    let title = match &build.revision {
        Some(commit) => format!("Build of {commit:.10}"),
        None => "Build of the working tree".to_owned(),
    };
    let packages: Vec<String> =
        build.packages.iter().map(|(name, version)| format!("{name} {version}")).collect();
    let facts =
        vec![Fact::new("Command", &build.command), Fact::new("Packages", some_of(&packages, MAX_PACKAGES))];
    Card::detail(title).narrow().with(facts)
}

pub fn cards(builds: &[Build]) -> Vec<Card> {
    builds.iter().take(MAX_BUILDS).map(card).collect()
}
