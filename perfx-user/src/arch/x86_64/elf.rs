//! The numbers by which ELF files name this architecture and its relocations.

use object::elf;

pub const ELF_MACHINE: u16 = elf::EM_X86_64;
/// This relocation fills a slot with the address that one of the library's own IFUNC resolvers returns.
pub const R_IRELATIVE: u32 = elf::R_X86_64_IRELATIVE;
/// This relocation fills a slot of the PLT's table with a symbol's address, perhaps lazily.
pub const R_JUMP_SLOT: u32 = elf::R_X86_64_JUMP_SLOT;
/// This relocation fills a slot of the GOT with a symbol's address when the library is loaded.
pub const R_GLOB_DAT: u32 = elf::R_X86_64_GLOB_DAT;
