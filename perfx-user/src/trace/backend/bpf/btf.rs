//! Finds fields of kernel structures in the kernel's type information.
//!
//! The crates that do this build the whole type graph, which would double perfx's start-up
//! time and its memory. This only indexes it.

use perfx_common::telemetry::KernelLayout;

const MAGIC: u32 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const MAX_NESTING: usize = 4;

/// `None` if a field is missing that every kernel has.
pub fn kernel_layout() -> Option<KernelLayout> {
    let file = std::fs::read("/sys/kernel/btf/vmlinux").ok()?;
    let types = Types::index(&file)?;
    let bits = |id: usize, path: &str| {
        let step = |(outer, id), name| types.member(id, name, 0).map(|(inner, id)| (outer + inner, id));
        path.split('.').try_fold((0, id), step).map(|(offset, _)| offset)
    };
    let [task, memory, files, table, file, inode, runqueue, counter] = types.structures([
        "task_struct",
        "mm_struct",
        "files_struct",
        "fdtable",
        "file",
        "inode",
        "cfs_rq",
        "percpu_counter",
    ]);
    let at = |id: Option<usize>, path| Some(bits(id?, path)? / 8);
    // Before Linux 6.2 the counts are plain words.
    let (resident, resident_stride) = match at(memory, "rss_stat.count") {
        Some(offset) => (offset, 8),
        None => (at(memory, "rss_stat")? + at(counter, "count")?, types.word(types.records[counter?] + 8)?),
    };
    let (faults, io) = (at(task, "min_flt")?, at(task, "ioac.rchar"));
    Some(KernelLayout {
        state: at(task, "__state")?,
        flags: at(task, "flags")?,
        run_delay: at(task, "sched_info.run_delay").unwrap_or(0),
        last_arrival: at(task, "sched_info.last_arrival").unwrap_or(0),
        runtime: at(task, "se.sum_exec_runtime")?,
        faults: Some(faults).filter(|faults| at(task, "maj_flt") == Some(faults + 8))?,
        io: io.filter(|io| at(task, "ioac.write_bytes") == Some(io + 40)).unwrap_or(0),
        memory: at(task, "mm")?,
        files: at(task, "files")?,
        pthread: at(task, "thread.fsbase")?,
        parent: at(task, "real_parent")?,
        group: at(task, "tgid")?,
        runqueue: at(task, "se.cfs_rq").unwrap_or(0),
        in_iowait: bits(task?, "in_iowait")?,
        throttle_count: at(task, "se.cfs_rq").and(at(runqueue, "throttle_count")).unwrap_or(0),
        resident,
        resident_stride,
        file_table: at(files, "fdt")?,
        table_size: at(table, "max_fds")?,
        table_files: at(table, "fd")?,
        file_inode: at(file, "f_inode")?,
        inode_mode: at(inode, "i_mode")?,
        exit_code: at(task, "exit_code")?,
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

    fn structures<const N: usize>(&self, names: [&str; N]) -> [Option<usize>; N] {
        let mut found = [None; N];
        for (id, &record) in self.records.iter().enumerate().skip(1) {
            let name = self
                .kind_and_count(record)
                .filter(|&(kind, _)| kind == STRUCT)
                .and_then(|_| self.name(record));
            if let Some(index) = names.iter().position(|wanted| Some(wanted.as_bytes()) == name) {
                found[index].get_or_insert(id);
            }
        }
        found
    }

    /// A member's bit offset and type, looking inside anonymous members too.
    fn member(&self, type_id: usize, name: &str, depth: usize) -> Option<(u32, usize)> {
        let record = *self.records.get(type_id)?;
        let (STRUCT | UNION, count) = self.kind_and_count(record).filter(|_| depth <= MAX_NESTING)? else {
            return None;
        };
        (0..count).map(|index| record + 12 + 12 * index).find_map(|member| {
            let (member_type, offset) = (self.word(member + 4)? as usize, self.word(member + 8)? & 0xff_ffff);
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
        let [task, int] = types.structures(["task", "int"]);
        assert_eq!((types.member(task.unwrap(), "state", 0), int), (Some((160, 1)), None));
        assert!(Types::index(&file[..30]).is_none());
    }
}
