//! Finds the offsets of fields in kernel structures, from the kernel's type information (BTF).
//!
//! The crates that do this build the whole type graph, which would double perfx's start-up
//! time and its memory. This module only indexes the records.

use perfx_common::telemetry::{FileLayout, KernelLayout};

use crate::arch;

const MAGIC: u32 = 0xeb9f;
/// The size of the part that every type's record has, and also that of a member of a structure.
const RECORD_BYTES: usize = 12;

// These are the kinds of type, as `BTF_KIND_*` numbers them.
const INT: u32 = 1;
const PTR: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FWD: u32 = 7;
const FUNC: u32 = 12;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const FLOAT: u32 = 16;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

/// How deep a search goes into anonymous members.
const MAX_NESTING: usize = 4;

/// Returns `None` if the kernel has no type information, or if a field is missing that every supported
/// kernel has. The offset of an optional field that is missing is zero.
pub fn kernel_layout() -> Option<KernelLayout> {
    let file = std::fs::read("/sys/kernel/btf/vmlinux").ok()?;
    let types = Types::index(&file)?;
    let [task, memory, files, table, runqueue, counter] =
        types.structures(["task_struct", "mm_struct", "files_struct", "fdtable", "cfs_rq", "percpu_counter"]);
    let at = |id, path| types.offset(id, path);
    // Before Linux 6.2 the counts of resident pages are plain words. Later each is a `percpu_counter`.
    let (resident, resident_stride) = match at(memory, "rss_stat.count") {
        Some(offset) => (offset, 8),
        None => (at(memory, "rss_stat")? + at(counter, "count")?, types.size_of(counter?)?),
    };
    // The kernel programs read each of these groups of fields at once, so the fields must be adjacent.
    let faults = at(task, "min_flt")?;
    if at(task, "maj_flt")? != faults + 8 {
        return None;
    }
    let io = at(task, "ioac.rchar").filter(|io| at(task, "ioac.write_bytes") == Some(io + 40));
    Some(KernelLayout {
        state: at(task, "__state")?,
        flags: at(task, "flags")?,
        run_delay: at(task, "sched_info.run_delay").unwrap_or(0),
        last_arrival: at(task, "sched_info.last_arrival").unwrap_or(0),
        runtime: at(task, "se.sum_exec_runtime")?,
        faults,
        io: io.unwrap_or(0),
        mm: at(task, "mm")?,
        files: at(task, "files")?,
        pthread: at(task, arch::THREAD_POINTER_FIELD)?,
        parent: at(task, "real_parent")?,
        tgid: at(task, "tgid")?,
        leader: at(task, "group_leader")?,
        command: at(task, "comm")?,
        runqueue: at(task, "se.cfs_rq").unwrap_or(0),
        in_iowait: types.bit_offset(task?, "in_iowait")?,
        throttle_count: at(task, "se.cfs_rq").and(at(runqueue, "throttle_count")).unwrap_or(0),
        resident,
        resident_stride,
        file_table: at(files, "fdt")?,
        table_size: at(table, "max_fds")?,
        table_files: at(table, "fd")?,
        file: file_layout(&types)?,
        exit_code: at(task, "exit_code")?,
    })
}

fn file_layout(types: &Types) -> Option<FileLayout> {
    let [file, path, inode, entry, name, mount, socket, sock, unix, unix_address] = types.structures([
        "file",
        "path",
        "inode",
        "dentry",
        "qstr",
        "mount",
        "socket",
        "sock",
        "unix_sock",
        "unix_address",
    ]);
    let at = |id, path| types.offset(id, path);
    Some(FileLayout {
        file_inode: at(file, "f_inode")?,
        file_entry: at(file, "f_path")? + at(path, "dentry")?,
        file_mount: at(file, "f_path")? + at(path, "mnt")?,
        file_socket: at(file, "private_data")?,
        inode_mode: at(inode, "i_mode")?,
        inode_number: at(inode, "i_ino")?,
        entry_name: at(entry, "d_name")? + at(name, "name")?,
        entry_parent: at(entry, "d_parent")?,
        mount_public: at(mount, "mnt")?,
        mount_root: at(mount, "mnt.mnt_root")?,
        mount_parent: at(mount, "mnt_parent")?,
        mount_point: at(mount, "mnt_mountpoint")?,
        socket_file: at(socket, "file")?,
        socket_sock: at(socket, "sk")?,
        sock_socket: at(sock, "sk_socket")?,
        sock_family: at(sock, "__sk_common.skc_family")?,
        sock_backlog: at(sock, "sk_max_ack_backlog")?,
        sock_own_port: at(sock, "__sk_common.skc_num")?,
        sock_port: at(sock, "__sk_common.skc_dport")?,
        sock_address: at(sock, "__sk_common.skc_daddr")?,
        sock_address6: at(sock, "__sk_common.skc_v6_daddr").unwrap_or(0),
        unix_peer: at(unix, "peer").unwrap_or(0),
        unix_address: at(unix, "addr").unwrap_or(0),
        unix_length: at(unix_address, "len").unwrap_or(0),
        // The path follows the two bytes of the address's family.
        unix_path: at(unix_address, "name").map_or(0, |name| name + 2),
    })
}

/// An index of the types in a BTF file.
struct Types<'a> {
    file: &'a [u8],
    /// The offset of the string section in the file.
    names: usize,
    /// The offset of each type's record in the file, by the type's id. Ids count from one.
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
                // The range `FWD..=FUNC` also holds typedefs and qualifiers.
                PTR | FWD..=FUNC | FLOAT | TYPE_TAG => 0,
                INT | VAR | DECL_TAG => 1,
                ARRAY => 3,
                ENUM | FUNC_PROTO => 2 * count,
                STRUCT | UNION | DATASEC | ENUM64 => 3 * count,
                // The size of a newer kind is unknown, so the index ends here. The earlier types are still of
                // use.
                _ => break,
            };
            types.records.push(at);
            at += RECORD_BYTES + 4 * extra_words;
        }
        Some(types)
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.file.get(at..)?.first_chunk()?))
    }

    fn kind_and_count(&self, record: usize) -> Option<(u32, usize)> {
        self.word(record + 4).map(|info| (info >> 24 & 0x1f, (info & 0xffff) as usize))
    }

    fn size_of(&self, type_id: usize) -> Option<u32> {
        self.word(self.records[type_id] + 8)
    }

    fn name(&self, record: usize) -> Option<&[u8]> {
        self.file.get(self.names + self.word(record)? as usize..)?.split(|&byte| byte == 0).next()
    }

    /// Returns the id of the first structure with each of these names, in one pass over the types.
    fn structures<const N: usize>(&self, names: [&str; N]) -> [Option<usize>; N] {
        let mut found = [None; N];
        for (id, &record) in self.records.iter().enumerate().skip(1) {
            if let Some((STRUCT, _)) = self.kind_and_count(record)
                && let Some(name) = self.name(record)
                && let Some(index) = names.iter().position(|wanted| wanted.as_bytes() == name)
            {
                found[index].get_or_insert(id);
            }
        }
        found
    }

    /// Returns the offset in bits of a member, or of a member's member, as in `se.cfs_rq`.
    fn bit_offset(&self, type_id: usize, path: &str) -> Option<u32> {
        let step = |(outer, id), name| self.member(id, name, 0).map(|(inner, id)| (outer + inner, id));
        path.split('.').try_fold((0, type_id), step).map(|(offset, _)| offset)
    }

    fn offset(&self, type_id: Option<usize>, path: &str) -> Option<u32> {
        Some(self.bit_offset(type_id?, path)? / 8)
    }

    /// Returns a member's offset in bits, and the id of its type. Anonymous members are searched too.
    fn member(&self, type_id: usize, name: &str, depth: usize) -> Option<(u32, usize)> {
        if depth > MAX_NESTING {
            return None;
        }
        let record = *self.records.get(type_id)?;
        let (STRUCT | UNION, count) = self.kind_and_count(record)? else {
            return None;
        };
        (0..count).map(|index| record + RECORD_BYTES * (1 + index)).find_map(|member| {
            let member_type = self.word(member + 4)? as usize;
            // The top byte holds the width of a bit field.
            let offset = self.word(member + 8)? & 0xff_ffff;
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
