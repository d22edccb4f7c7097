//! perfx limits what it costs the target, and reports what it missed as a result.

mod coverage;
mod guard;
mod lower_bounds;
mod stalled_perfx;
