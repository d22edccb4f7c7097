//! Assembles code that perfx copies into another process, and never runs itself.

/// Defines `pub fn code()`, which returns the bytes of these lines of assembly.
///
/// `$start` and `$end` are symbols that must be unique in the program. The code must be position independent.
/// perfx appends a table of addresses to the code. The assembly refers to that table as `8f`: this macro puts
/// the label `8` after the last line, aligned to a word.
macro_rules! assemble {
    ($start:ident..$end:ident; $($line:literal,)*) => {
        std::arch::global_asm!(
            concat!(".pushsection .rodata.", stringify!($start), ", \"a\""),
            ".balign 16",
            concat!(".globl ", stringify!($start), ", ", stringify!($end)),
            concat!(".hidden ", stringify!($start), ", ", stringify!($end)),
            concat!(stringify!($start), ":"),
            $($line,)*
            ".balign 8",
            "8:",
            concat!(stringify!($end), ":"),
            ".popsection",
        );

        /// Returns the machine code, without its table.
        pub fn code() -> &'static [u8] {
            unsafe extern "C" {
                static $start: u8;
                static $end: u8;
            }
            let start = &raw const $start;
            let length = (&raw const $end).addr() - start.addr();
            // SAFETY: the two symbols enclose the bytes above, which are in a read-only section.
            unsafe { std::slice::from_raw_parts(start, length) }
        }
    };
}

pub(super) use assemble;
