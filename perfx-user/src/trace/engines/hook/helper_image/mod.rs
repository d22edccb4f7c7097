//! The helper library that is built into perfx, and the copies of it that processes load.

mod delivery;
mod embedded;

#[allow(unused_imports)] // TEMPORARY
pub use self::delivery::{HelperCopy, HelperImage};
#[allow(unused_imports)] // TEMPORARY
pub use self::delivery::{HelperCopy as Listener, HelperImage as Supplies}; // TEMPORARY
pub use self::embedded::{HELPER_NAME, IMAGE, SONAME, offsets};
