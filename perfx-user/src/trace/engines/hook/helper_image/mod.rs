//! The helper library that is built into perfx, and the copies of it that processes load.

mod delivery;
mod embedded;

pub use self::delivery::{HelperCopy, HelperImage};
pub use self::embedded::{HELPER_NAME, IMAGE, SONAME, offsets};
