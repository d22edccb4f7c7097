//! Controls `sys.monitoring`, through which the helper sees calls from 3.12 on.
//!
//! The start event is on for all code, which is how the helper learns of new modules and copies. For a code
//! object of no interest, the event is disabled the first time that it fires. The other events are turned
//! on only for the selected code, where Python allows that. So untraced code runs at nearly full speed.

mod api;
mod finalizer;
mod interception;
mod throttle;
mod tool;
mod tool_ids;

pub use self::api::{Callbacks, MonitoringApi};
pub use self::throttle::{switch_off, switch_off_if_idle, switch_on, switch_on_after_fork};
pub use self::tool::{
    apply_rule, change_tool_id, clear_local_events, forget, holds_tool_id, install, remember_disabled,
    restart, uninstall,
};
