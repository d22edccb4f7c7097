//! Runs a command as its user would have run it, and passes signals on to it.

mod command;
mod forwarding;
mod group_signals;
pub mod sudo;

pub use self::command::{Launcher, RunningCommand, as_the_user, users_home};
pub use self::forwarding::Exit;
