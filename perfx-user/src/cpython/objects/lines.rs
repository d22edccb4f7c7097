//! Reads the line tables of code objects, which map instructions to source lines.

use std::collections::BTreeSet;

use perfx_common::python::ReadMemory as _;

use super::code::Code;
use super::heap::{Heap, Object};

const MAX_TABLE_BYTES: u64 = 4 << 20;
const MAX_THREAD_COPIES: u64 = 1024;
const INSTRUCTION_BYTES: u32 = 2;

/// Turns a frame of one code object into a function, a file and a line.
pub struct SourceMap {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    /// For each run of instructions that share a line, the byte at which it starts, and the line.
    runs: Vec<(u32, u32)>,
    /// The low 32 bits of the address of each copy of the bytecode. Before 3.11 a frame holds an index and
    /// no address, so this is a single zero.
    starts: Vec<u32>,
    /// The number of bytes in one unit of a frame's instruction field.
    scale: u32,
    /// The length of the bytecode.
    bytes: u32,
}

impl SourceMap {
    /// Returns the line for a frame's instruction field, or `None` if the instruction is not this code's.
    pub fn line(&self, instruction: u32) -> Option<u32> {
        // A frame that has not begun points just before its first instruction, so all offsets are shifted
        // by one instruction.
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

    /// Returns about how many bytes of memory this takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.file.len() + 8 * self.runs.len() + 4 * self.starts.len()
    }
}

impl Heap<'_> {
    /// Returns the lines on which the body of `code` has instructions. Before 3.11 it returns none.
    pub fn body_lines(&self, code: &Code) -> BTreeSet<u32> {
        if self.layout.data_stack.is_none() {
            return BTreeSet::new();
        }
        let table = self.line_table(code).unwrap_or_default();
        let first_step = code.first_step.wrapping_sub(code.bytecode.start) / 2;
        let in_body = location_entries(&table, code.line).filter(|&(start, _)| start > first_step);
        let lines: BTreeSet<u32> = in_body.filter_map(|(_, line)| line).collect();
        self.memory.count_copy(table.len() + 8 * lines.len());
        lines
    }

    /// Returns a checksum of the positions of the code's instructions and of the names that it uses. Nearly
    /// any edit changes it, and running the code does not.
    pub fn digest(&self, code: &Code) -> Option<u32> {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.line_table(code)?);
        for name in self.tuple_in(Object(code.address), self.layout.code.names) {
            hasher.update(self.string(name)?.as_bytes());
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

    pub fn source(&self, object: Object) -> Option<SourceMap> {
        let code = self.code(object)?;
        let layout = self.layout;
        let table = self.line_table(&code)?;
        let mut runs = Vec::new();
        let mut starts = Vec::new();
        if let Some(frames) = &layout.heap_frames {
            let is_3_9 = frames.instruction_scale == 1;
            runs.extend(line_pairs(&table, code.line, is_3_9));
            starts.push(0);
        } else {
            for (start, line) in location_entries(&table, code.line) {
                if let Some(line) = line {
                    runs.push((INSTRUCTION_BYTES.wrapping_mul(start as u32), line));
                }
            }
            let copies = self.thread_copies(object).unwrap_or_default().into_iter().filter(|&copy| copy != 0);
            starts.extend(copies.chain([code.bytecode.start]).map(|start| start as u32));
        }
        runs.dedup_by_key(|(_, line)| *line);
        runs.shrink_to_fit();
        let qualified =
            layout.code.qualified_name.and_then(|offset| self.string(self.field(object, offset)?));
        Some(SourceMap {
            name: qualified.map_or(code.name, |name| name.replace(".<locals>", "")),
            file: code.file,
            first_line: code.line,
            runs,
            starts,
            scale: layout.heap_frames.as_ref().map_or(1, |frames| frames.instruction_scale),
            bytes: code.bytecode.end.wrapping_sub(code.bytecode.start) as u32,
        })
    }

    /// Returns the address of each copy of the bytecode that a thread of a free-threaded build runs.
    fn thread_copies(&self, code: Object) -> Option<Vec<u64>> {
        let list = self.field(code, self.layout.code.thread_copies?)?.0;
        self.memory.array(list.wrapping_add(8), self.memory.word(list, 0)?.min(MAX_THREAD_COPIES) as usize)
    }
}

/// Decodes a table of 3.9 or 3.10, and returns the byte at which each run starts, with its line.
///
/// The table is pairs of a number of bytes and a step in lines. On 3.9 the step takes effect after those
/// bytes. On 3.10 it applies to them, and -128 says that they have no line.
fn line_pairs(table: &[u8], mut line: u32, is_3_9: bool) -> impl Iterator<Item = (u32, u32)> {
    let mut end = 0_u32;
    table.as_chunks().0.iter().map(move |&[bytes, step]| {
        let start = end;
        end = end.saturating_add(bytes.into());
        let step = step.cast_signed();
        if is_3_9 || step != i8::MIN {
            line = line.wrapping_add_signed(step.into());
        }
        (if is_3_9 { end } else { start }, line)
    })
}

/// Decodes a table of 3.11 or later, and returns the index of each entry's first instruction, with its line.
///
/// Only an entry's first byte has its top bit set. It holds the entry's form in four bits, and the number of
/// instructions less one in three. Forms 10 to 12 step by 0 to 2 lines, 13 and 14 are followed by their step,
/// 15 has no line, and the others stay on the same line.
fn location_entries(table: &[u8], mut line: u32) -> impl Iterator<Item = (u64, Option<u32>)> {
    let mut next = 0;
    table.chunk_by(|_, byte| byte & 0x80 == 0).map(move |entry| {
        let form = entry[0] >> 3 & 15;
        let start = next;
        next += u64::from(entry[0] & 7) + 1;
        line = line.wrapping_add_signed(match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        });
        (start, (form != 15).then_some(line))
    })
}

/// Decodes a number that has six bits in each byte, the lowest first. Its lowest bit is the sign.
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
        let valid = [0x81, 0, 0xd8, 4, 8, 0xf8, 0xe8, 0x7f, 0x7f, 0x7f, 0x7f, 0x3f, 0xf0, 7, 0, 1, 1];
        fuzz::run(1_000, |random| {
            let table = fuzz::bytes(random, &valid);
            let [first_line, start, bytes, instruction] = [(); 4].map(|()| fuzz::number(random, 10) as u32);
            let runs = match random.u8(..3) {
                0 => location_entries(&table, first_line)
                    .filter_map(|(at, line)| Some((at as u32, line?)))
                    .collect(),
                form => line_pairs(&table, first_line, form == 1).collect(),
            };
            let map = SourceMap {
                name: String::new(),
                file: String::new(),
                first_line,
                runs,
                starts: vec![start],
                scale: random.u32(1..=2),
                bytes,
            };
            map.line(instruction).is_some()
        });
    }

    #[test]
    fn each_form_moves_the_line() {
        let short = [0x81, 0];
        let next_line = [0xd8, 4, 8];
        let no_line = [0xf8];
        let forward_100 = [0xe8, 0x48, 3];
        let back_3 = [0xf0, 7, 0, 1, 1];
        let table = [&short[..], &next_line, &no_line, &forward_100, &back_3].concat();
        let found: Vec<_> = location_entries(&table, 10).collect();
        assert_eq!(found, [(0, Some(10)), (2, Some(11)), (3, None), (4, Some(111)), (5, Some(108))]);
    }
}
