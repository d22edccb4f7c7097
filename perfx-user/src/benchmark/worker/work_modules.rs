//! The worker's Python modules that count what a call executes.

/// The name and the source of each module. A module comes after those that it imports.
pub const WORK_MODULES: &[[&str; 2]] = &[
    ["work_tree", include_str!("../perfx_worker/work_tree.py")],
    ["work_events", include_str!("../perfx_worker/work_events.py")],
    ["work_places", include_str!("../perfx_worker/work_places.py")],
    ["work", include_str!("../perfx_worker/work.py")],
];
