//! Reads line tables.

use std::collections::BTreeSet;

use perfx_common::python::Memory as _;

use super::Code;
use super::heap::{Heap, Object};

const MAX_TABLE_BYTES: u64 = 4 << 20;
const MAX_COPIES: u64 = 1024;
const INSTRUCTION_BYTES: u32 = 2;

/// What turns a frame of one code object into a function, a file and a line.
pub struct Source {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    /// The byte at which each run of instructions with one line starts.
    runs: Vec<(u32, u32)>,
    /// The low halves of the addresses of the instructions, or zero where frames hold an index.
    starts: Vec<u32>,
    scale: u32,
    bytes: u32,
}

impl Source {
    /// `None` if the instruction is not this code's.
    pub fn line(&self, instruction: u32) -> Option<u32> {
        // A frame that has not begun points just before its first instruction.
        let offsets =
            self.starts.iter().map(|&start| instruction.wrapping_sub(start).wrapping_mul(self.scale));
        let offset = offsets
            .map(|offset| offset.wrapping_add(INSTRUCTION_BYTES))
            .find(|&offset| offset < self.bytes.saturating_add(INSTRUCTION_BYTES))?;
        let run = self.runs.partition_point(|&(start, _)| start.saturating_add(INSTRUCTION_BYTES) <= offset);
        Some(run.checked_sub(1).map_or(self.first_line, |run| self.runs[run].1))
    }

    pub fn last_line(&self) -> u32 {
        self.runs.iter().map(|&(_, line)| line).max().unwrap_or(self.first_line)
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.file.len() + 8 * self.runs.len() + 4 * self.starts.len()
    }
}

impl Heap<'_> {
    /// The lines on which the body of `code` has instructions. 3.11 and later.
    pub fn lines(&self, code: &Code) -> BTreeSet<u32> {
        let table = self.layout.data_stack.as_ref().and_then(|_| self.line_table(code)).unwrap_or_default();
        let body = code.first_step.wrapping_sub(code.bytecode.start) / 2;
        let in_body = entries(&table, code.line).filter(|&(start, _)| start > body);
        let lines: BTreeSet<u32> = in_body.filter_map(|(_, line)| line).collect();
        self.memory.keep(table.len() + 8 * lines.len());
        lines
    }

    /// A checksum of the positions of the code's instructions and of the names that it uses. Nearly any edit
    /// changes it, and running the code does not.
    pub fn digest(&self, code: &Code) -> Option<u32> {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.line_table(code)?);
        for name in self.tuple_in(Object(code.address), self.layout.code.names) {
            hasher.update(self.text(name)?.as_bytes());
        }
        Some(hasher.finalize())
    }

    fn line_table(&self, code: &Code) -> Option<Vec<u8>> {
        let bytes = self.field(Object(code.address), self.layout.code.line_table)?;
        let length = self
            .memory
            .word(bytes.0, self.layout.object.length)
            .filter(|&length| length <= MAX_TABLE_BYTES)?;
        self.memory.array(bytes.0.wrapping_add(self.layout.object.bytes_data.into()), length as usize)
    }

    pub fn source(&self, object: Object) -> Option<Source> {
        let (code, layout) = (self.code(object)?, self.layout);
        let table = self.line_table(&code)?;
        let (mut runs, starts, scale): (Vec<_>, _, _) = if let Some(frames) = &layout.heap_frames {
            (
                pairs(&table, code.line, frames.instruction_scale == 1).collect(),
                vec![0],
                frames.instruction_scale,
            )
        } else {
            let runs = entries(&table, code.line)
                .filter_map(|(start, line)| Some((INSTRUCTION_BYTES.wrapping_mul(start as u32), line?)));
            let copies = self.thread_copies(object).unwrap_or_default().into_iter().filter(|&copy| copy != 0);
            (runs.collect(), copies.chain([code.bytecode.start]).map(|start| start as u32).collect(), 1)
        };
        runs.dedup_by_key(|(_, line)| *line);
        runs.shrink_to_fit();
        let qualified = layout.code.qualified_name.and_then(|offset| self.text(self.field(object, offset)?));
        Some(Source {
            name: qualified.map_or(code.name, |name| name.replace(".<locals>", "")),
            file: code.file,
            first_line: code.line,
            runs,
            starts,
            scale,
            bytes: code.bytecode.end.wrapping_sub(code.bytecode.start) as u32,
        })
    }

    fn thread_copies(&self, code: Object) -> Option<Vec<u64>> {
        let list = self.field(code, self.layout.code.thread_copies?)?.0;
        self.memory.array(list.wrapping_add(8), self.memory.word(list, 0)?.min(MAX_COPIES) as usize)
    }
}

/// Before 3.11 a table is pairs of a number of bytes and a step in lines. On 3.9 the step
/// `follows` those bytes. On 3.10 it is theirs, and -128 says that they have no line.
fn pairs(table: &[u8], mut line: u32, follows: bool) -> impl Iterator<Item = (u32, u32)> {
    let mut next = 0_u32;
    table.as_chunks().0.iter().map(move |&[bytes, step]| {
        let (start, step) = (next, step.cast_signed());
        next = next.saturating_add(bytes.into());
        line = line.wrapping_add_signed(if step == i8::MIN && !follows { 0 } else { step.into() });
        (if follows { next } else { start }, line)
    })
}

/// From 3.11: the first instruction of each entry, and its line. Only an entry's first byte has its top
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
    use super::*;
    use crate::fuzz;

    #[test]
    fn fuzz_line_tables() {
        let sound = [0x81, 0, 0xd8, 4, 8, 0xf8, 0xe8, 0x7f, 0x7f, 0x7f, 0x7f, 0x3f, 0xf0, 7, 0, 1, 1];
        fuzz::run(1_000, |random| {
            let table = fuzz::bytes(random, &sound);
            let [first_line, start, bytes, instruction] = [(); 4].map(|()| fuzz::number(random, 10) as u32);
            let runs = match random.u8(..3) {
                0 => entries(&table, first_line).filter_map(|(at, line)| Some((at as u32, line?))).collect(),
                form => pairs(&table, first_line, form == 1).collect(),
            };
            let (name, file, starts, scale) = (String::new(), String::new(), vec![start], random.u32(1..=2));
            Source { name, file, first_line, runs, starts, scale, bytes }.line(instruction).is_some()
        });
    }

    #[test]
    fn each_form_moves_the_line() {
        let (short, next_line, no_line) = ([0x81, 0], [0xd8, 4, 8], [0xf8]);
        let (forward_100, back_3) = ([0xe8, 0x48, 3], [0xf0, 7, 0, 1, 1]);
        let table = [&short[..], &next_line, &no_line, &forward_100, &back_3].concat();
        let found: Vec<_> = entries(&table, 10).collect();
        assert_eq!(found, [(0, Some(10)), (2, Some(11)), (3, None), (4, Some(111)), (5, Some(108))]);
    }
}
