//! The output of `top`, `dump`, `list`, `doctor` and `devices`. These commands inspect a process or a
//! machine. What they find is never stored or compared, and has only two formats.

use std::path::Path;

use serde::Serialize;

use super::formats::{ReportFormat, console, json};
use super::view;
use super::view::elements::View;
use crate::error::Result;
use crate::model::device::Inventory;
use crate::model::diagnosis::Diagnosis;
use crate::model::dump::Dump;
use crate::model::listing::Listing;
use crate::model::profile::Profile;

/// What one of the inspecting commands has found.
pub trait Inspection: Serialize {
    fn view(&self) -> View;
}

impl Inspection for Profile {
    fn view(&self) -> View {
        view::top::view(self)
    }
}

impl Inspection for Dump {
    fn view(&self) -> View {
        view::dump::view(self)
    }
}

impl Inspection for Listing {
    fn view(&self) -> View {
        view::list::view(self)
    }
}

impl Inspection for Diagnosis {
    fn view(&self) -> View {
        view::doctor::view(self)
    }
}

impl Inspection for Inventory {
    fn view(&self) -> View {
        view::inventory::view(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum InspectionFormat {
    Console,
    Json,
}

impl InspectionFormat {
    /// Gives the format for `--output` when there is no `--format`.
    pub fn for_file(path: &Path) -> Self {
        if ReportFormat::for_file(path) == Some(ReportFormat::Json) { Self::Json } else { Self::Console }
    }

    /// Refuses an `--output` whose name implies any other format than these.
    pub fn check_output(path: &Path) -> Result<()> {
        ReportFormat::for_output_among(path, &[ReportFormat::Console, ReportFormat::Json])?;
        Ok(())
    }

    pub fn render(self, found: &impl Inspection) -> Result<String> {
        match self {
            Self::Console => Ok(console::render(&found.view())),
            Self::Json => json::render(found),
        }
    }
}
