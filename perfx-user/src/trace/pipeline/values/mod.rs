//! Gives each call the values that the helper has read in it, and the exception with which it has ended.

mod call_values;
mod pending;
mod value;

pub use self::call_values::CallValues;
pub use self::pending::PendingValues;
pub use self::value::Value;
