//! Reads from the kernel's structures what lies behind a descriptor: the other end of a socket, or a file's path.
//!
//! Only names and addresses are read, and never the data that passes through.

use bytemuck::{Pod, Zeroable};

use super::kernel_layout::FileLayout;
use super::marks::MarkHeader;
use crate::python::ReadMemory;

/// The most names of one path that are read, and the size at which each is cut short.
pub const MAX_NAMES: usize = 12;
pub const NAME_BYTES: usize = 64;
/// The size of `sun_path`, rounded up to whole words.
const UNIX_PATH_BYTES: u32 = 112;
const AF_UNIX: u64 = 1;
const AF_INET: u64 = 2;
const AF_INET6: u64 = 10;

/// The values of [`PeerHeader::kind`], which say what the record's name holds.
pub mod kind {
    /// The name is an IPv4 address.
    pub const IPV4: u16 = 1;
    pub const IPV6: u16 = 2;
    /// The name is the path of a Unix socket, padded with NUL.
    pub const UNIX: u16 = 3;
    /// The name is the parts of a file's path, the last one first. The walk has passed the root of a mount at each
    /// empty part.
    pub const FILE: u16 = 4;
    /// The name is a process's command, and the subject is its key or zero.
    pub const PROCESS: u16 = 5;
}

/// The bits of [`PeerHeader::flags`].
pub mod flag {
    /// The process has accepted the connection, so the port or the path is its own.
    pub const INBOUND: u32 = 1;
    /// This is the first receive since a send.
    pub const ENDS_ROUND_TRIP: u32 = 2;
    /// The file's path has more parts than were read.
    pub const CUT: u32 = 4;
}

/// The part of a [`PeerRecord`] that comes before the name.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct PeerHeader {
    pub header: MarkHeader,
    /// For a socket, the number of its inode.
    pub subject: u64,
    /// For a reply, the time of the send that it answers, or else of the receive before it.
    pub asked_ns: u64,
    pub kind: u16,
    pub port: u16,
    pub flags: u32,
}

/// The record that names what a thread waits for, or has had a reply from. Only the start of the name is sent.
#[repr(C)]
pub struct PeerRecord {
    pub head: PeerHeader,
    pub name: [[u64; NAME_BYTES / 8]; MAX_NAMES],
}

/// The kernel's memory, in which strings can be read too.
pub trait ReadStrings: ReadMemory {
    /// Copies a string with its NUL, as far as there is room. A failed read leaves an empty string.
    fn copy_string(&self, address: u64, words: &mut [u64; NAME_BYTES / 8]);
}

/// A `struct sock` in the kernel.
pub struct Socket<'a, M> {
    pub memory: &'a M,
    pub layout: &'a FileLayout,
    pub address: u64,
}

#[inline(always)]
fn follow(memory: &impl ReadMemory, base: u64, offset: u32) -> u64 {
    memory.word(base, offset).unwrap_or(0)
}

impl<'a, M: ReadMemory> Socket<'a, M> {
    #[inline(always)]
    pub fn of_file(memory: &'a M, layout: &'a FileLayout, file: u64) -> Self {
        let address = follow(memory, follow(memory, file, layout.file_socket), layout.socket_sock);
        Self { memory, layout, address }
    }

    #[inline(always)]
    fn field(&self, offset: u32) -> u64 {
        follow(self.memory, self.address, offset)
    }

    #[inline(always)]
    fn family(&self) -> u64 {
        self.field(self.layout.sock_family) & 0xffff
    }

    /// Returns the number of the socket's inode. Unlike its address, that is not soon reused.
    #[inline(always)]
    pub fn number(&self) -> u64 {
        let file = follow(self.memory, self.field(self.layout.sock_socket), self.layout.socket_file);
        follow(self.memory, follow(self.memory, file, self.layout.file_inode), self.layout.inode_number)
    }

    /// Returns whether the socket listens or was accepted. An accepted socket keeps its listener's backlog, and an
    /// accepted Unix socket its listener's path.
    #[inline(always)]
    pub fn is_inbound(&self) -> bool {
        if self.family() == AF_UNIX {
            self.field(self.layout.unix_address) != 0
        } else {
            self.field(self.layout.sock_backlog) as u32 != 0
        }
    }

    /// Writes the socket's peer to `record`. Returns the size of the name, or `None` if there is no peer to name.
    #[inline(always)]
    pub fn describe(&self, record: &mut PeerRecord) -> Option<usize> {
        let Self { memory, layout, address } = *self;
        let is_inbound = self.is_inbound();
        record.head.subject = self.number();
        record.head.flags = if is_inbound { flag::INBOUND } else { 0 };
        let (kind, offset) = match self.family() {
            AF_INET => (kind::IPV4, layout.sock_address),
            AF_INET6 => (kind::IPV6, layout.sock_address6),
            AF_UNIX => {
                let named = if is_inbound { address } else { self.field(layout.unix_peer) };
                let unix = follow(memory, named, layout.unix_address);
                let bytes = (follow(memory, unix, layout.unix_length) as u32).saturating_sub(2);
                let path: &mut [u64; 16] = bytemuck::cast_mut(record.name.first_chunk_mut::<2>()?);
                *path = [0; 16];
                memory.copy(unix + u64::from(layout.unix_path), path, bytes.min(UNIX_PATH_BYTES));
                record.head.kind = kind::UNIX;
                return Some(UNIX_PATH_BYTES as usize);
            }
            _ => return None,
        };
        record.head.kind = kind;
        record.head.port = if is_inbound {
            self.field(layout.sock_own_port) as u16
        } else {
            u16::from_be(self.field(layout.sock_port) as u16)
        };
        memory.copy(address + u64::from(offset), &mut record.name[0], 16);
        (record.head.port != 0).then_some(16)
    }
}

/// Writes the path of a `struct file` to `record`, and returns the size of the name.
#[inline(always)]
pub fn describe_file(
    memory: &impl ReadStrings,
    layout: &FileLayout,
    file: u64,
    record: &mut PeerRecord,
) -> usize {
    record.head.kind = kind::FILE;
    record.head.flags = 0;
    let mut entry = follow(memory, file, layout.file_entry);
    let mut mount = follow(memory, file, layout.file_mount).wrapping_sub(layout.mount_public.into());
    for (index, name) in record.name.iter_mut().enumerate() {
        if entry == follow(memory, mount, layout.mount_root) {
            let parent = follow(memory, mount, layout.mount_parent);
            if parent == mount {
                return index * NAME_BYTES;
            }
            name[0] = 0;
            entry = follow(memory, mount, layout.mount_point);
            mount = parent;
        } else {
            memory.copy_string(follow(memory, entry, layout.entry_name), name);
            entry = follow(memory, entry, layout.entry_parent);
        }
    }
    record.head.flags = flag::CUT;
    MAX_NAMES * NAME_BYTES
}

/// What the kernel programs remember of an outbound socket, in order to find its round trips.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SocketState {
    /// The time of the first send since the last receive, or else of that receive.
    pub since_ns: u64,
    /// Non-zero between a send and the next receive.
    pub awaits_reply: u16,
    /// Non-zero if a traced call blocked on the socket for the last reply. The stack is then not walked at the next
    /// send, since the wait for its reply or the receive itself will show the same line.
    pub is_blocking: u16,
    /// Non-zero if the stack was walked at the last send.
    pub has_stack: u32,
}

/// A receive that is worth a record.
#[derive(Debug, PartialEq, Eq)]
pub struct Reply {
    pub asked_ns: u64,
    pub ends_round_trip: bool,
}

impl SocketState {
    /// A further receive of one reply is reported only after a pause of this length.
    const MIN_PAUSE_NS: u64 = 1_000_000;

    /// Returns whether this send begins a round trip.
    #[inline(always)]
    pub fn send(&mut self, now_ns: u64) -> bool {
        let is_first = core::mem::replace(&mut self.awaits_reply, 1) == 0;
        if is_first {
            self.since_ns = now_ns;
            self.has_stack = 0;
        }
        is_first
    }

    #[inline(always)]
    pub fn receive(&mut self, now_ns: u64) -> Option<Reply> {
        let asked_ns = core::mem::replace(&mut self.since_ns, now_ns);
        let ends_round_trip = core::mem::take(&mut self.awaits_reply) != 0;
        let has_paused = now_ns.wrapping_sub(asked_ns) >= Self::MIN_PAUSE_NS;
        (ends_round_trip || has_paused).then_some(Reply { asked_ns, ends_round_trip })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_sends_and_several_receives_are_one_round_trip() {
        let mut socket = SocketState::default();
        assert_eq!([socket.send(10), socket.send(20)], [true, false]);
        assert_eq!(socket.receive(30), Some(Reply { asked_ns: 10, ends_round_trip: true }));
        assert_eq!(socket.receive(40), None);
        assert_eq!(socket.receive(2_000_000), Some(Reply { asked_ns: 40, ends_round_trip: false }));
        assert!(socket.send(2_000_010));
    }
}
