//! Reads a running CPython from outside, through its memory.
//!
//! The target is untrusted and keeps running, so every read can fail, and every loop has a bound.
//! Each module uses only those that are listed before it:
//!
//! - `frameworks` has the tables of what perfx knows about frameworks and servers.
//! - `layout` knows where each version of CPython keeps the fields of its structures.
//! - `objects` reads objects: strings, dictionaries, attributes, code and line tables.
//! - `expression` follows a path such as `request.user.id` from a variable of a frame.
//! - `helper_path` puts an expression in the form in which the helper follows it.
//! - `secrets` recognises the names of secrets, and `requested_values` holds the expressions that the user gives.
//! - `runtime` finds CPython in a process, and lists its interpreters.
//! - `stacks` reads the frames that the threads are running.
//! - `thread_names` reads the names that the `threading` module has for the threads.
//! - `stack_reader` samples the stack of a running thread, and rejects torn readings.
//! - `modules` finds modules by their names or files, and `imports` answers questions about them.
//! - `live` says where the threads, the asyncio tasks and the open calls are now.
//! - `decorators` finds the function behind a decorator's wrapper.
//! - `selector` parses `--func`, `--block` and `--native`.
//! - `resolve` finds the code that one selector names.
//! - `selection` holds all the selectors of a trace, and resolves them together.

mod decorators;
mod expression;
pub mod frameworks;
#[cfg(test)]
mod fuzz;
pub mod helper_path;
pub mod imports;
pub mod layout;
pub mod live;
pub mod modules;
mod objects;
mod requested_values;
pub mod resolve;
mod runtime;
mod secrets;
pub mod selection;
mod selector;
pub mod stack_reader;
pub mod stacks;
pub mod thread_names;

pub use expression::{Expression, Step};
pub use layout::Version;
pub use modules::PythonModule;
pub use objects::{Code, CodeKind, Heap, Object, SourceMap};
pub use requested_values::{RequestedValue, RequestedValues, ValueExpression};
pub use resolve::{FoundBy, LoadedCode, ResolvedFunction, catalog};
pub use runtime::{READS_PER_LOOKUP, Runtime};
pub use selector::{Block, NativeSelector, Selector};
