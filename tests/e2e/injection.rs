//! The helper gets into a process from its first call, and leaves no mark on it.
