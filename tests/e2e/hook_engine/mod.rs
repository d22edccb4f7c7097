//! The hook engine gets its helper into a process, does no harm there, and leaves again.

mod attach_and_detach;
mod injection;
mod no_side_effects;
mod recorder;
mod unprivileged;
