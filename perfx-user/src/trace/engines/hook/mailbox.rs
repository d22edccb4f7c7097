//! The helper's mailbox, in the target's memory.

use std::collections::HashSet;
use std::fs::{File, OpenOptions};
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;
use indexmap::IndexMap;
use perfx_common::hook::{self, INTERESTS_BYTES, MAX_RULES, Report, Rule, SIEVE_BYTES, interest, place};
use perfx_results::error::{Error, Result};
use rustix::fs::FlockOperation;

use super::helper_image::{self, IMAGE};
use crate::cpython::READS_PER_LOOKUP;
use crate::elf::symbols;
use crate::process::{Memory, Pid, Process};
use crate::trace::registry::Place;

const MAX_COPIES: usize = 8;
/// What recent releases of cloudpickle put in place of a file's name.
const PICKLED_FILE: &str = "<dynamic-code>";

/// Every write to a target goes through this file, which stays with the program that it was
/// opened on. So none can land in another that the process has executed since.
pub fn open_memory(process: &Process) -> Result<File> {
    OpenOptions::new()
        .read(true)
        .write(true)
        .open(process.pid.path("mem"))
        .map_err(|error| if process.has_exited() { process.access_error(&error) } else {
            Error::refusal(format!("cannot write to the memory of process {}: {error}", process.pid),
            "run perfx with sudo, or give it CAP_SYS_PTRACE and CAP_DAC_OVERRIDE; or use the watch engine")
        })
}

/// Takes the right to give the process a helper, for as long as its `memory` stays open. False if
/// another perfx has it. One that has another mount of `/proc` is seen only by [`Mailbox::lock`].
pub fn lock_process(memory: &File) -> bool {
    rustix::fs::flock(memory, FlockOperation::NonBlockingLockExclusive) != Err(rustix::io::Errno::WOULDBLOCK)
}

pub struct Mailbox {
    memory: File,
    address: u64,
    /// The helper's file, which may have no name any more.
    pub library: File,
}

impl Mailbox {
    /// Only a file with exactly this perfx's helper in it counts, since it gets a uprobe.
    pub fn find(process: &Process, memory: &File, is_wanted: impl Fn(&File) -> bool) -> Option<Self> {
        let all = process.mappings().ok()?;
        let mut mappings: Vec<_> =
            all.iter().filter(|mapping| mapping.file_name() == helper_image::HELPER_NAME).collect();
        mappings.dedup_by_key(|mapping| mapping.inode);
        mappings.retain(|mapping| mapping.file_offset == 0);
        mappings.truncate(MAX_COPIES);
        // The soname leads to the copy that was loaded first.
        if mappings.len() > 1 {
            let modules = symbols::modules(&Memory::new(process.pid, READS_PER_LOOKUP), &all);
            mappings.sort_by_key(|mapping| {
                let entry = mapping.range.start + helper_image::places().visit;
                modules.iter().position(|module| module.text.contains(&entry)).unwrap_or(usize::MAX)
            });
        }
        mappings.into_iter().find_map(|mapping| {
            let library = process.open_mapped(mapping).ok().filter(&is_wanted)?;
            let mut contents = vec![0; IMAGE.len()];
            library.read_exact_at(&mut contents, 0).ok().filter(|()| contents == IMAGE)?;
            let address = mapping.range.start + helper_image::places().mailbox;
            Some(Self { memory: memory.try_clone().ok()?, address, library })
        })
    }

    /// The address of the function by which a visitor calls this copy.
    pub fn entry(&self) -> u64 {
        self.address - helper_image::places().mailbox + helper_image::places().visit
    }

    /// Locks the byte of the helper's file at the process's pid. False if another perfx has.
    pub fn lock(&self, pid: Pid) -> bool {
        let request = |command, kind: libc::c_int| {
            let mut lock = libc::flock {
                l_type: kind as i16,
                l_whence: 0,
                l_start: pid.raw().into(),
                l_len: 1,
                l_pid: 0,
            };
            // SAFETY: both commands take a pointer to a `flock`.
            let status = unsafe { libc::fcntl(self.library.as_raw_fd(), command, &raw mut lock) };
            (status == 0).then_some(libc::c_int::from(lock.l_type))
        };
        // The file is open for reading only, so the lock is shared, and rivals are looked for.
        request(libc::F_OFD_SETLK, libc::F_RDLCK);
        let is_alone = request(libc::F_OFD_GETLK, libc::F_WRLCK).is_none_or(|rival| rival == libc::F_UNLCK);
        if !is_alone {
            request(libc::F_OFD_SETLK, libc::F_UNLCK);
        }
        is_alone
    }

    fn read<T: Pod>(&self, offset: usize, count: usize) -> Option<Vec<T>> {
        let mut items = vec![T::zeroed(); count];
        self.memory.read_exact_at(bytemuck::cast_slice_mut(&mut items), self.address + offset as u64).ok()?;
        Some(items)
    }

    /// False if the process is gone.
    pub fn write<T: Pod>(&self, offset: usize, items: &[T]) -> bool {
        self.memory.write_all_at(bytemuck::cast_slice(items), self.address + offset as u64).is_ok()
    }

    pub fn report(&self) -> Option<Report> {
        self.read(offset_of!(hook::Mailbox, report), 1)?.pop()
    }

    pub fn held(&self) -> Vec<Rule> {
        let count = self.report().map_or(0, |report| report.held_count as usize).min(MAX_RULES);
        self.read(offset_of!(hook::Mailbox, held), count).unwrap_or_default()
    }

    pub fn names(&self) -> Vec<String> {
        let text: Vec<u8> =
            self.read(offset_of!(hook::Mailbox, interests), INTERESTS_BYTES).unwrap_or_default();
        let names = text.split(|&byte| byte == 0).map_while(|line| line.strip_prefix(&[interest::NAME]));
        names.map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    /// Names must come first. If the list is too long, every module is of interest.
    pub fn set_interests(&self, interests: &[(u8, String)]) {
        let line = |(kind, text): &(u8, String)| [&[*kind], text.as_bytes(), &[0]].concat();
        let mut text: Vec<u8> = Vec::new();
        for line in interests.iter().map(line) {
            if text.len() + line.len() + 3 > INTERESTS_BYTES {
                text.extend([interest::MODULE, 0]);
                break;
            }
            text.extend(line);
        }
        text.push(0);
        self.write(offset_of!(hook::Mailbox, interests), &text);
    }

    /// The helper has the first `known` of the `places` already.
    pub fn add_places(&self, session: u32, places: &IndexMap<Place, u16>, known: usize) {
        let (mut sieve, mut taken) = (vec![0_u8; SIEVE_BYTES], HashSet::new());
        for (index, (Place { module, name, file, line }, function)) in places.iter().enumerate() {
            let (byte, bit) = place::in_sieve(*line, name.chars().count());
            sieve[byte] |= bit;
            for file in [file, PICKLED_FILE] {
                let hash = place::hash(session, name.as_bytes(), file.as_bytes(), *line);
                if let Some(slot) =
                    place::slots(hash).find(|&slot| taken.insert(slot)).filter(|_| index >= known)
                {
                    let entry = [place::hash_module(module.as_bytes()), hash | u64::from(*function)];
                    self.write(offset_of!(hook::Mailbox, places) + slot * size_of_val(&entry), &entry);
                }
            }
        }
        self.write(offset_of!(hook::Mailbox, sieve), &sieve);
    }

    /// The serial number goes in last, so the helper never sees half an answer.
    pub fn answer(&self, serial: u64, rules: &[Rule]) {
        let rules = &rules[..rules.len().min(MAX_RULES)];
        let _is_gone = self.write(offset_of!(hook::Mailbox, offered), rules)
            && self.write(offset_of!(hook::Mailbox, offered_count), &[rules.len() as u32])
            && self.write(offset_of!(hook::Mailbox, answered), &[serial as u32]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    #[test]
    fn fuzz_the_mailbox() {
        let file = || tempfile::tempfile().unwrap();
        let mailbox = Mailbox { memory: file(), address: 0, library: file() };
        let interests = [(interest::NAME, "run".to_owned()), (interest::MODULE, "shop.".to_owned())];
        fuzz::run(500, |random| {
            let size = size_of::<hook::Mailbox>() as u64;
            mailbox.memory.set_len(0).and_then(|()| mailbox.memory.set_len(size)).unwrap();
            mailbox.set_interests(&interests);
            let sound: Vec<u8> = mailbox.read(offset_of!(hook::Mailbox, interests), 16).unwrap();
            mailbox.write(offset_of!(hook::Mailbox, interests), &fuzz::bytes(random, &sound));
            mailbox.write(offset_of!(hook::Mailbox, report.held_count), &[fuzz::number(random, 2) as u32]);
            // The target can unmap any of it.
            mailbox.memory.set_len(if random.bool() { size } else { random.u64(..size) }).unwrap();

            let (names, held) = (mailbox.names(), mailbox.held());
            assert!(held.len() <= MAX_RULES);
            // perfx writes the names back, and must stay within the list.
            mailbox.answer(1, &[Rule { code: u64::MAX, ..Rule::default() }]);
            let again: Vec<_> = names.iter().map(|name| (interest::NAME, name.clone())).collect();
            mailbox.set_interests(&again);
            assert_eq!(mailbox.read(offset_of!(hook::Mailbox, offered), 1), Some(vec![u64::MAX]));
            names == ["run"]
        });
    }
}
