//! Access to the interpreter that the helper is loaded into.

mod code_set;
mod errors;
mod ffi;
mod layout;
mod method_table;
mod objects;

pub use self::code_set::CodeSet;
pub use self::errors::{PendingError, run_deferring_signal_errors};
pub use self::ffi::*;
pub use self::layout::*;
pub use self::method_table::Interception;
pub(crate) use self::objects::call;
pub use self::objects::{Owned, attribute, module_name, new_reference, none, text};
