//! Runs a command as its user would have run it, and passes signals on to it.

mod command;
mod forwarding;
mod group_signals;
pub mod sudo;

#[allow(unused_imports)] // TEMPORARY
pub use self::command::{Launcher, RunningCommand, RunningCommand as Running, as_the_user, users_home}; // TEMPORARY: `Running`
pub use self::forwarding::Exit;
#[allow(unused_imports)] // TEMPORARY
pub use crate::sys::users::with_the_users_rights; // TEMPORARY
