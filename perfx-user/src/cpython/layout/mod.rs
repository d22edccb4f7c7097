//! Knows where each version of CPython keeps the fields of its structures.
//!
//! The offsets are data: `cargo xtask layouts` generates layouts.json from the headers of each release.

mod for_kernel;
mod structs;
mod version;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use self::version::Version;

/// One row of layouts.json. It applies from `first_patch` up to the next row of the same minor version.
#[derive(Deserialize)]
struct Row {
    minor: u32,
    free_threaded: bool,
    first_patch: u32,
    layout: Layout,
}

/// All the offsets for one build of CPython.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layout {
    pub runtime: structs::RuntimeLayout,
    pub interpreter: structs::InterpreterLayout,
    pub gil: structs::GilLayout,
    pub collector: structs::CollectorLayout,
    pub thread: structs::ThreadLayout,
    pub frame: structs::FrameLayout,
    /// This exists from 3.12.
    pub callbacks: Option<structs::CallbacksLayout>,
    /// This exists from 3.14.
    pub remote: Option<structs::RemoteLayout>,
    /// This exists from 3.14.
    pub tasks: Option<structs::TasksLayout>,
    /// This exists from 3.11.
    pub data_stack: Option<structs::DataStackLayout>,
    /// This exists on 3.9 and 3.10.
    pub heap_frames: Option<structs::HeapFramesLayout>,
    pub code: structs::CodeLayout,
    pub function: structs::FunctionLayout,
    pub object: structs::ObjectLayout,
    pub class: structs::ClassLayout,
    pub member: structs::MemberLayout,
    /// This exists from 3.11.
    pub instance: Option<structs::InstanceLayout>,
    pub dict: structs::DictLayout,
    pub string: structs::StringLayout,
    /// Whether the build has no GIL. Its objects then have no plain reference count.
    #[serde(skip)]
    pub is_free_threaded: bool,
    /// From 3.13 a target publishes some offsets in `_Py_DebugOffsets`. These are the values that it must
    /// have there, by their position in that structure.
    #[serde(default)]
    pub published: BTreeMap<u32, u64>,
}

impl Layout {
    /// Returns `None` for an unsupported version. A patch release that is newer than the table gets the
    /// latest row of its minor version, so the caller must check the layout against the target.
    pub fn of(version: Version) -> Option<Self> {
        if version.major != 3 || version.is_prerelease {
            return None;
        }
        let rows: Vec<Row> = serde_json::from_str(include_str!("layouts.json")).ok()?;
        let row = rows.into_iter().rfind(|row| {
            row.minor == version.minor
                && row.free_threaded == version.is_free_threaded
                && row.first_patch <= version.patch
        })?;
        Some(Self { is_free_threaded: row.free_threaded, ..row.layout })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(minor: u32, patch: u32, is_prerelease: bool) -> Option<Layout> {
        Layout::of(Version { major: 3, minor, patch, is_prerelease, is_free_threaded: false })
    }

    #[test]
    fn each_version_keeps_its_frames_in_one_way() {
        for minor in 9..=15 {
            let layout = layout(minor, 1, false).unwrap();
            assert_eq!(
                (layout.heap_frames.is_some(), layout.data_stack.is_some()),
                (minor < 11, minor >= 11)
            );
            assert_eq!(layout.published.is_empty(), minor < 13);
        }
    }

    #[test]
    fn the_watch_rule_can_read_each_structure_at_once() {
        let rows: Vec<Row> = serde_json::from_str(include_str!("layouts.json")).unwrap();
        for row in rows.iter().filter(|row| row.layout.data_stack.is_some()) {
            assert!(
                perfx_common::watch::data_stack::supports_layout(&row.layout.offsets()),
                "3.{}",
                row.minor
            );
        }
    }

    #[test]
    fn a_patch_release_can_move_an_offset() {
        let modules = |patch| layout(14, patch, false).unwrap().interpreter.modules;
        assert_ne!(modules(4), modules(5));
    }

    #[test]
    fn unknown_versions_get_no_layout() {
        assert!(
            [layout(8, 18, false), layout(16, 0, false), layout(15, 0, true)].iter().all(Option::is_none)
        );
    }
}
