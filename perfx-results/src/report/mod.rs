//! Turns results into reports.
//!
//! - `view` decides what a report says, once, for the console, Markdown and HTML.
//! - `page` arranges a view for Markdown and HTML.
//! - `formats` has a file for each format, and the table that lists them. `format_definition` says what
//!   such a file provides.
//! - `format_choice` chooses a format for a command, and `render` writes a result in it.
//!
//! The other modules hold the words, units and checks that several of these share.

mod checked_stacks;
mod clip;
pub mod comparison;
mod format_choice;
mod format_definition;
mod formats;
mod inspection;
mod page;
mod phrases;
mod plain_summary;
mod render;
mod units;
mod view;

pub use self::format_choice::Contents;
pub use self::format_definition::Rendered;
pub use self::formats::ReportFormat;
pub use self::inspection::InspectionFormat;
pub use self::plain_summary::plain_summary;
pub use self::render::{call_line, region_summary};
