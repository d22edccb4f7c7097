//! accelerators
