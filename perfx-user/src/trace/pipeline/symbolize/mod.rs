//! The third stage: turns the frames that the kernel programs have walked into functions, files and lines.

mod blockers;
mod code_cache;
pub mod compile_functions;
pub mod peer_names;
mod sites;
mod stack_tree;
mod symbolizer;
mod wait_functions;

pub use self::blockers::BlockerId;
pub use self::code_cache::{CodeCache, Interpreter, Origin};
pub use self::stack_tree::StackId;
pub use self::symbolizer::{ResolvedStack, SiteId, Symbolizer, ViewId};
pub use self::wait_functions::Awaited;
