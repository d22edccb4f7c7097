//! Finds the other end of a process's TCP socket in `/proc`.

use std::fs::File;
use std::io::{BufReader, Read as _};
use std::net::SocketAddr;

use procfs::FromBufReadSI as _;
use procfs::net::{TcpNetEntries, TcpState};

use super::pid::Pid;

/// A longer table, of over 25,000 sockets, is not read.
const MAX_TABLE_BYTES: u64 = 4 << 20;

pub enum TcpPeer {
    Server(SocketAddr),
    /// The process has accepted the connection on this port.
    Client(u16),
}

/// Looks the socket with this inode up in the tables of the process's network namespace. That takes milliseconds.
pub fn tcp_peer(process: Pid, inode: u64) -> Option<TcpPeer> {
    ["net/tcp", "net/tcp6"].into_iter().find_map(|table| {
        let reader = BufReader::new(File::open(process.path(table)).ok()?.take(MAX_TABLE_BYTES));
        let sockets = TcpNetEntries::from_buf_read(reader, procfs::current_system_info()).ok()?.0;
        let socket = sockets.iter().find(|socket| socket.inode == inode)?;
        let port = socket.local_address.port();
        let is_inbound =
            sockets.iter().any(|other| other.state == TcpState::Listen && other.local_address.port() == port);
        Some(if is_inbound { TcpPeer::Client(port) } else { TcpPeer::Server(socket.remote_address) })
    })
}
