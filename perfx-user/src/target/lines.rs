//! Reads the line tables of 3.11 and later.

use std::collections::BTreeSet;

use perfx_common::python::Memory as _;

use super::Code;
use super::heap::{Heap, Object};

const MAX_TABLE_BYTES: u64 = 4 << 20;

impl Heap<'_> {
    /// The lines on which the body of `code` has instructions.
    pub fn lines(&self, code: &Code) -> BTreeSet<u32> {
        let table = self.layout.data_stack.as_ref().and_then(|stack| {
            let bytes = self.field(Object(code.address), stack.code_line_table)?;
            let length = self
                .memory
                .word(bytes.0, self.layout.object.length)
                .filter(|&length| length <= MAX_TABLE_BYTES)?;
            self.memory.array(bytes.0.wrapping_add(self.layout.object.bytes_data.into()), length as usize)
        });
        let body = code.first_step.wrapping_sub(code.bytecode.start) / 2;
        let table = table.unwrap_or_default();
        entries(&table, code.line).filter(|&(start, _)| start > body).filter_map(|(_, line)| line).collect()
    }
}

/// The first instruction of each entry, and its line. Only an entry's first byte has its top
/// bit set; it holds a form in four bits, and the number of instructions less one in three.
fn entries(table: &[u8], mut line: u32) -> impl Iterator<Item = (u64, Option<u32>)> {
    let mut next = 0;
    table.chunk_by(|_, byte| byte & 0x80 == 0).map(move |entry| {
        let (form, start) = (entry[0] >> 3 & 15, next);
        next += u64::from(entry[0] & 7) + 1;
        line = line.wrapping_add_signed(match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        });
        (start, (form != 15).then_some(line))
    })
}

/// Six bits to a byte, the lowest first, and the sign in the lowest bit of all.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = bytes.iter().take(5).position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rev().fold(0, |number, byte| number << 6 | i32::from(byte & 0x3f));
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_form_moves_the_line() {
        let (short, next_line, no_line) = ([0x81, 0], [0xd8, 4, 8], [0xf8]);
        let (forward_100, back_3) = ([0xe8, 0x48, 3], [0xf0, 7, 0, 1, 1]);
        let table = [&short[..], &next_line, &no_line, &forward_100, &back_3].concat();
        let found: Vec<_> = super::entries(&table, 10).collect();
        assert_eq!(found, [(0, Some(10)), (2, Some(11)), (3, None), (4, Some(111)), (5, Some(108))]);
    }
}
