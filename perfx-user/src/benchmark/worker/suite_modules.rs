//! The worker's Python modules that find and run suites.

/// The name and the source of each module. A module comes after those that it imports.
pub const SUITE_MODULES: &[[&str; 2]] = &[
    ["suite_problems", include_str!("../perfx_worker/suite_problems.py")],
    ["suite_keyword", include_str!("../perfx_worker/suite_keyword.py")],
    ["suite_names", include_str!("../perfx_worker/suite_names.py")],
    ["suite_files", include_str!("../perfx_worker/suite_files.py")],
    ["suite_imports", include_str!("../perfx_worker/suite_imports.py")],
    ["plain_suite", include_str!("../perfx_worker/plain_suite.py")],
    ["asv_setup", include_str!("../perfx_worker/asv_setup.py")],
    ["asv_suite", include_str!("../perfx_worker/asv_suite.py")],
    ["pytest_fixture", include_str!("../perfx_worker/pytest_fixture.py")],
    ["pytest_settings", include_str!("../perfx_worker/pytest_settings.py")],
    ["pytest_suite", include_str!("../perfx_worker/pytest_suite.py")],
    ["suite", include_str!("../perfx_worker/suite.py")],
];
