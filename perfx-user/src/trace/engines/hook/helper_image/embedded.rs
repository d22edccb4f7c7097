//! The bytes of the helper library, and the offsets of its symbols.

use std::sync::LazyLock;

use object::{Object, ObjectSection, ObjectSymbol};

pub static IMAGE: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/perfx-helper.so"));
/// The file name of every copy of the helper.
pub const HELPER_NAME: &str = "perfx-helper.so";
/// The name by which `dlopen` finds the helper in a process that has loaded it, even if its file is gone.
pub const SONAME: &str = env!("PERFX_HELPER_SONAME");
const LOADER_SCRIPT: &str = include_str!("../../../../../../perfx-helper/src/load.py");

#[derive(Clone, Copy)]
pub struct HelperOffsets {
    /// The offset of the mailbox from the start of the loaded library.
    pub mailbox: u64,
    /// The offset of the entry point from the start of the loaded library.
    pub entry: u64,
    /// The offset in the file of the instruction that gets the uprobe.
    pub probe: u64,
    /// The offset of [`SONAME`] from the start of the loaded library. The first segment holds it, and lies at
    /// the start of the file.
    pub soname: u64,
}

pub fn offsets() -> HelperOffsets {
    static OFFSETS: LazyLock<Option<HelperOffsets>> = LazyLock::new(|| {
        let image = object::read::elf::ElfFile64::<object::LittleEndian>::parse(IMAGE).ok()?;
        let address =
            |name| Some(image.dynamic_symbols().find(|symbol| symbol.name() == Ok(name))?.address());
        let text = image.section_by_name(".text")?;
        Some(HelperOffsets {
            soname: IMAGE.windows(SONAME.len()).position(|bytes| bytes == SONAME.as_bytes())? as u64,
            mailbox: address("perfx_mailbox")?,
            entry: address("perfx_synchronize")?,
            probe: address("perfx_probe")? - text.address() + text.file_range()?.0,
        })
    });
    OFFSETS.expect("the helper that was built with perfx has its symbols")
}

/// Returns a Python script that loads the helper from the path `library`.
pub fn loader_script(library: &str) -> Vec<u8> {
    LOADER_SCRIPT.replace("@HELPER@", library).into_bytes()
}
