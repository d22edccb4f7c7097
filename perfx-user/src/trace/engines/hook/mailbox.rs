//! Reads and writes the mailbox, the structure in the target's memory that perfx shares with the helper.

use std::collections::HashSet;
use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use indexmap::IndexMap;
use perfx_common::hook::{
    self, CodeRule, HelperState, INTERESTS_BYTES, MAX_RULES, PREFILTER_BYTES, admitted, interest, location,
    request,
};
use perfx_results::error::{Error, Result};
use rustix::fs::FlockOperation;

use super::helper_image::{self, SONAME};
use crate::cpython::READS_PER_LOOKUP;
use crate::elf::symbols;
use crate::process::{Mapping, Memory, Process};
use crate::trace::backend::HelperRequest;
use crate::trace::ids::FunctionId;
use crate::trace::registry::Definition;

/// At most this many loaded copies of the helper are examined in one process.
const MAX_COPIES: usize = 8;
const LOCK_TIMEOUT: Duration = Duration::from_millis(250);
/// Recent releases of cloudpickle give a function this file name in place of its own.
const PICKLED_FILE: &str = "<dynamic-code>";

/// Opens the file through which perfx makes every write to a target. See [`Process::open_memory`].
pub fn open_memory(process: &Process) -> Result<File> {
    process.open_memory().map_err(|error| {
        if process.has_exited() {
            return process.access_error(&error);
        }
        Error::refusal(
            format!("cannot write to the memory of process {}: {error}", process.pid),
            "run perfx with sudo, or give it CAP_SYS_PTRACE and CAP_DAC_OVERRIDE; or let perfx launch the command",
        )
        .with_source(error)
    })
}

/// Takes the sole right to give the process a helper, for as long as `memory` stays open. Returns false if
/// another perfx has that right. A perfx that uses another mount of `/proc` does not share this lock, and is
/// detected only by its lease.
pub fn lock_process(memory: &File) -> bool {
    // The children of a perfx that was just killed hold its lock for a moment longer.
    let deadline = Instant::now() + LOCK_TIMEOUT;
    while rustix::fs::flock(memory, FlockOperation::NonBlockingLockExclusive)
        == Err(rustix::io::Errno::WOULDBLOCK)
    {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(LOCK_TIMEOUT / 50);
    }
    true
}

/// The target can change or unmap its mailbox at any time, so nothing that is read from there is trusted.
pub struct Mailbox {
    memory: File,
    address: u64,
    /// The first mapping of the helper's file, which may have been deleted.
    pub library: Mapping,
}

impl Mailbox {
    /// Finds a mailbox that `is_wanted`, among those of the loaded helpers that are of this build.
    pub fn find(process: &Process, memory: &File, is_wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        let all = process.mappings().ok()?;
        let mut mappings: Vec<_> =
            all.iter().filter(|mapping| mapping.file_name() == helper_image::HELPER_NAME).collect();
        mappings.dedup_by_key(|mapping| mapping.inode);
        mappings.retain(|mapping| mapping.file_offset == 0);
        mappings.truncate(MAX_COPIES);
        // The copy that was loaded first is preferred, since the soname leads `dlopen` to that one.
        if mappings.len() > 1 {
            let modules = symbols::modules(&Memory::new(process.pid, READS_PER_LOOKUP), &all);
            mappings.sort_by_key(|mapping| {
                let entry = mapping.range.start + helper_image::offsets().entry;
                modules.iter().position(|module| module.text.contains(&entry)).unwrap_or(usize::MAX)
            });
        }
        mappings.into_iter().find_map(|mapping| {
            // The soname holds a hash of the helper's sources.
            let offsets = helper_image::offsets();
            let mut soname = vec![0; SONAME.len()];
            memory.read_exact_at(&mut soname, mapping.range.start + offsets.soname).ok()?;
            if soname != SONAME.as_bytes() {
                return None;
            }
            let address = mapping.range.start + offsets.mailbox;
            Some(Self { memory: memory.try_clone().ok()?, address, library: mapping.clone() })
                .filter(&is_wanted)
        })
    }

    /// Returns the address of the helper's table of threads.
    pub fn threads(&self) -> u64 {
        self.address + offset_of!(hook::Mailbox, threads) as u64
    }

    /// Returns the address of this helper's entry point, which the trampoline calls.
    pub fn entry(&self) -> u64 {
        let offsets = helper_image::offsets();
        self.address - offsets.mailbox + offsets.entry
    }

    /// Returns the lease that the helper has mapped, if a perfx still holds it.
    pub fn lease(&self) -> Option<hook::Lease> {
        let mut lease = hook::Lease::zeroed();
        self.memory.read_exact_at(bytemuck::bytes_of_mut(&mut lease), self.report()?.lease).ok()?;
        (lease.holder & hook::Lease::HOLDER_MASK != 0).then_some(lease)
    }

    /// Returns the session that holds the helper's lease.
    pub fn session_of_lease(&self) -> Option<u32> {
        self.lease().map(|lease| lease.session)
    }

    /// Returns the request in the mailbox, unless that has been answered.
    pub fn pending_request(&self) -> Option<HelperRequest> {
        // The helper resets `answered` once it has withdrawn its request, so the request is read second.
        let answered: u64 = self.field(offset_of!(hook::Mailbox, answered))?;
        let HelperState { serial, question, arguments, .. } = self.report()?;
        let is_pending = serial != 0 && serial != answered && question <= request::MAPPED;
        is_pending.then_some(HelperRequest { question, serial, arguments })
    }

    /// Returns whether the call with this token is in the helper's table of admitted calls.
    pub fn is_admitted(&self, token: u64) -> bool {
        let offset = offset_of!(hook::Mailbox, admitted) + admitted::first_entry(token) * size_of::<u64>();
        let entries: Vec<u64> = self.read(offset, admitted::WINDOW).unwrap_or_default();
        entries.iter().any(|entry| entry & !admitted::TRAPS == token)
    }

    /// Reads a field at an offset in [`hook::Mailbox`].
    pub fn field<T: Pod>(&self, offset: usize) -> Option<T> {
        self.read(offset, 1)?.pop()
    }

    /// Writes a path, with its NUL, to a field of [`hook::PATH_BYTES`].
    pub fn write_path(&self, offset: usize, path: &str) {
        let mut bytes = path.as_bytes().to_vec();
        bytes.resize(hook::PATH_BYTES, 0);
        self.write(offset, &bytes);
    }

    fn read<T: Pod>(&self, offset: usize, count: usize) -> Option<Vec<T>> {
        let mut items = vec![T::zeroed(); count];
        self.memory.read_exact_at(bytemuck::cast_slice_mut(&mut items), self.address + offset as u64).ok()?;
        Some(items)
    }

    /// Writes at an offset in [`hook::Mailbox`]. Returns false if the process is gone.
    pub fn write<T: Pod>(&self, offset: usize, items: &[T]) -> bool {
        self.memory.write_all_at(bytemuck::cast_slice(items), self.address + offset as u64).is_ok()
    }

    /// Returns what the helper says about its own state.
    pub fn report(&self) -> Option<HelperState> {
        self.field(offset_of!(hook::Mailbox, state))
    }

    /// Returns the rules that the helper has in force.
    pub fn held(&self) -> Vec<CodeRule> {
        let count = self.report().map_or(0, |report| report.rule_count as usize).min(MAX_RULES);
        self.read(offset_of!(hook::Mailbox, rules), count).unwrap_or_default()
    }

    /// Returns the names of the functions about which the helper is to ask. They are the first entries in its
    /// list of interests, which [`Self::set_interests`] writes.
    pub fn names(&self) -> Vec<String> {
        let text: Vec<u8> =
            self.read(offset_of!(hook::Mailbox, interests), INTERESTS_BYTES).unwrap_or_default();
        let names = text.split(|&byte| byte == 0).map_while(|line| line.strip_prefix(&[interest::NAME]));
        names.map(|name| String::from_utf8_lossy(name).into_owned()).collect()
    }

    /// Tells the helper which code to ask about. Each item has a kind from [`interest`], and the names must
    /// come first. If the list is too long, its end is replaced by an interest in every module.
    pub fn set_interests(&self, interests: &[(u8, String)]) {
        let line = |(kind, text): &(u8, String)| [&[*kind], text.as_bytes(), &[0]].concat();
        let mut text: Vec<u8> = Vec::new();
        for line in interests.iter().map(line) {
            // Three bytes are kept for the interest in every module, and for the empty line at the end.
            if text.len() + line.len() + 3 > INTERESTS_BYTES {
                text.extend([interest::MODULE, 0]);
                break;
            }
            text.extend(line);
        }
        text.push(0);
        self.write(offset_of!(hook::Mailbox, interests), &text);
    }

    /// Adds to the helper's hash table of the source locations of traced functions, and updates its filter.
    /// The helper has the first `known` of the `places` already.
    pub fn add_locations(&self, session: u32, places: &IndexMap<Definition, FunctionId>, known: usize) {
        let mut prefilter = vec![0_u8; PREFILTER_BYTES];
        let mut taken = HashSet::new();
        for (index, (Definition { module, name, file, line }, function)) in places.iter().enumerate() {
            let (byte, bit) = location::prefilter_bit(*line, name.chars().count());
            prefilter[byte] |= bit;
            for file in [file, PICKLED_FILE] {
                let hash = location::hash(session, name.as_bytes(), file.as_bytes(), *line);
                // The known entries are placed again, only to learn which slots they have taken.
                let free_slot = location::slots(hash).find(|&slot| taken.insert(slot));
                if index >= known
                    && let Some(slot) = free_slot
                {
                    let entry = [location::hash_module(module.as_bytes()), hash | u64::from(function.0)];
                    self.write(offset_of!(hook::Mailbox, locations) + slot * size_of_val(&entry), &entry);
                }
            }
        }
        self.write(offset_of!(hook::Mailbox, prefilter), &prefilter);
    }

    /// Answers the question with this serial number. The number is written last, so the helper never sees
    /// half an answer.
    pub fn answer(&self, serial: u64, rules: Option<&[CodeRule]>) {
        let write_rules = |rules: &[CodeRule]| {
            let rules = &rules[..rules.len().min(MAX_RULES)];
            self.write(offset_of!(hook::Mailbox, response), rules)
                && self.write(offset_of!(hook::Mailbox, response_count), &[rules.len() as u32])
        };
        if rules.is_none_or(write_rules) {
            self.write(offset_of!(hook::Mailbox, answered), &[serial]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    #[test]
    fn fuzz_the_mailbox() {
        let file = || tempfile::tempfile().unwrap();
        let library = Process::open(crate::process::Pid::own()).unwrap().mappings().unwrap().remove(0);
        let mailbox = Mailbox { memory: file(), address: 0, library };
        let interests = [(interest::NAME, "run".to_owned()), (interest::MODULE, "shop.".to_owned())];
        fuzz::run(500, |random| {
            let size = size_of::<hook::Mailbox>() as u64;
            mailbox.memory.set_len(0).and_then(|()| mailbox.memory.set_len(size)).unwrap();
            mailbox.set_interests(&interests);
            let valid: Vec<u8> = mailbox.read(offset_of!(hook::Mailbox, interests), 16).unwrap();
            mailbox.write(offset_of!(hook::Mailbox, interests), &fuzz::bytes(random, &valid));
            mailbox.write(offset_of!(hook::Mailbox, state.rule_count), &[fuzz::number(random, 2) as u32]);
            // The target can unmap any part of the mailbox.
            mailbox.memory.set_len(if random.bool() { size } else { random.u64(..size) }).unwrap();

            let names = mailbox.names();
            let held = mailbox.held();
            assert!(mailbox.pending_request().is_none() && !mailbox.is_admitted(random.u64(2..)));
            assert!(held.len() <= MAX_RULES);
            // perfx writes the names back, and must stay within the list.
            mailbox.answer(1, Some(&[CodeRule { code: u64::MAX, ..CodeRule::default() }]));
            let again: Vec<_> = names.iter().map(|name| (interest::NAME, name.clone())).collect();
            mailbox.set_interests(&again);
            assert_eq!(mailbox.read(offset_of!(hook::Mailbox, response), 1), Some(vec![u64::MAX]));
            names == ["run"]
        });
    }
}
