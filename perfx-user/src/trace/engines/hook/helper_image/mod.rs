//! The helper library that is built into perfx, and the copies of it that processes load.

mod delivery;
mod embedded;
mod probes;

pub use self::delivery::{HelperCopy, HelperImage};
pub use self::embedded::{HELPER_NAME, SONAME, offsets};
pub use self::probes::ProbedFile;
