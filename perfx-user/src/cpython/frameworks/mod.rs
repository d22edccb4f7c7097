//! What perfx knows about frameworks and servers. Each fact is a row in one of these tables, and no other
//! module names a framework.

mod entry_points;
mod event_loops;
mod expressions;
mod handoffs;
mod hosts;
mod paging;
mod templates;
mod views;
mod waits;

pub use self::entry_points::{ENTRY_POINTS, EntryPoint, Failure, Protocol};
pub use self::event_loops::{LoopState, loop_state, timer_variable};
pub use self::expressions::Role;
pub use self::handoffs::Handoff;
pub use self::hosts::{HOSTS, Host, Sign, is_launcher, is_main_loop};
pub use self::paging::is_paging;
pub use self::templates::{
    LINE_MAP_GLOBAL, NODE_FILE, NODE_LINE, is_compiled_template, is_node_renderer, is_template_code,
};
pub use self::views::{Dispatch, dispatch_role, is_framework, is_wrapper_name};
pub use self::waits::task_wait;
