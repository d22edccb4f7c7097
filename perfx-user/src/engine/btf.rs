//! Finds fields of kernel structures in the kernel's type information.
//!
//! The crates that do this build the whole type graph, which would double perfx's start-up
//! time and its memory. This only indexes it.

use perfx_common::clock::TaskLayout;

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const MAX_NESTING: usize = 4;

pub fn task_layout() -> Option<TaskLayout> {
    let file = std::fs::read("/sys/kernel/btf/vmlinux").ok()?;
    let types = Types::index(&file)?;
    let task = types.structure("task_struct")?;
    let (info, info_type) = types.member(task, "sched_info", 0)?;
    Some(TaskLayout {
        state: types.member(task, "__state", 0)?.0,
        run_delay: info + types.member(info_type, "run_delay", 0)?.0,
        last_arrival: info + types.member(info_type, "last_arrival", 0)?.0,
    })
}

struct Types<'a> {
    file: &'a [u8],
    names: usize,
    /// Where each type's record starts. Ids count from one.
    records: Vec<usize>,
}

impl<'a> Types<'a> {
    fn index(file: &'a [u8]) -> Option<Self> {
        let mut types = Self { file, names: 0, records: vec![0] };
        if types.word(0)? & 0xffff != MAGIC {
            return None;
        }
        let [header, start, length, names] = [4, 8, 12, 16].map(|at| types.word(at).unwrap_or(0) as usize);
        types.names = header + names;
        let mut at = header + start;
        while at < header + start + length {
            let (kind, count) = types.kind_and_count(at)?;
            let extra_words = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                6 | 13 => 2 * count,
                STRUCT | UNION | 15 | 19 => 3 * count,
                // A kind from the future has an unknown size; the types before it still serve.
                _ => break,
            };
            types.records.push(at);
            at += 12 + 4 * extra_words;
        }
        Some(types)
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.file.get(at..)?.first_chunk()?))
    }

    fn kind_and_count(&self, record: usize) -> Option<(u32, usize)> {
        self.word(record + 4).map(|info| (info >> 24 & 0x1f, (info & 0xffff) as usize))
    }

    fn name(&self, record: usize) -> Option<&[u8]> {
        self.file.get(self.names + self.word(record)? as usize..)?.split(|&byte| byte == 0).next()
    }

    fn structure(&self, name: &str) -> Option<usize> {
        let is_it = |&record: &usize| {
            self.kind_and_count(record).is_some_and(|(kind, _)| kind == STRUCT)
                && self.name(record) == Some(name.as_bytes())
        };
        self.records.iter().skip(1).position(is_it).map(|index| index + 1)
    }

    /// A member's byte offset and type, looking inside anonymous members too.
    fn member(&self, type_id: usize, name: &str, depth: usize) -> Option<(u32, usize)> {
        let record = *self.records.get(type_id)?;
        let (STRUCT | UNION, count) = self.kind_and_count(record).filter(|_| depth <= MAX_NESTING)? else {
            return None;
        };
        (0..count).map(|index| record + 12 + 12 * index).find_map(|member| {
            let (member_type, offset) =
                (self.word(member + 4)? as usize, (self.word(member + 8)? & 0xff_ffff) / 8);
            match self.name(member)? {
                [] => self.member(member_type, name, depth + 1).map(|(inner, found)| (offset + inner, found)),
                found => (found == name.as_bytes()).then_some((offset, member_type)),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_found_inside_an_anonymous_one() {
        let names = b"\0int\0task\0state\0";
        let int = [1, 1 << 24, 4, 32];
        let anonymous = [0, STRUCT << 24 | 1, 8, 10, 1, 32];
        let task = [5, STRUCT << 24 | 1, 24, 0, 2, 128];
        let header = [MAGIC | 1 << 16, 24, 0, 64, 64, names.len() as u32];
        let file =
            [bytemuck::cast_slice(&[&header[..], &int, &anonymous, &task].concat()), &names[..]].concat();

        let types = Types::index(&file).unwrap();
        assert_eq!(types.member(types.structure("task").unwrap(), "state", 0), Some((20, 1)));
        assert_eq!(types.structure("int"), None);
        assert!(Types::index(&file[..30]).is_none());
    }
}
