//! Turns the bytes of a peer's record into the name that a report shows.

use std::net::{IpAddr, SocketAddr};

use perfx_common::telemetry::peer::{NAME_BYTES, PeerHeader, flag, kind};
use perfx_results::model::blocker::Blocker;

use crate::process::TcpPeer;

/// Returns the text before the first NUL.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Returns `None` if the record names neither a socket's peer nor a file.
pub fn parse(head: &PeerHeader, name: &[u8]) -> Option<Blocker> {
    let is_inbound = head.flags & flag::INBOUND != 0;
    let with_port = |address: IpAddr| tcp(&TcpPeer::Server(SocketAddr::new(address, head.port)));
    Some(Blocker::Peer(match head.kind {
        kind::IPV4 | kind::IPV6 if is_inbound => tcp(&TcpPeer::Client(head.port)),
        kind::IPV4 => with_port((*name.first_chunk::<4>()?).into()),
        kind::IPV6 => with_port((*name.first_chunk::<16>()?).into()),
        kind::UNIX if is_inbound => format!("a client of {}", unix_path(name)),
        kind::UNIX => unix_path(name),
        kind::FILE => return Some(Blocker::File(file_path(name, head.flags & flag::CUT != 0))),
        _ => return None,
    }))
}

pub fn tcp(peer: &TcpPeer) -> String {
    match peer {
        TcpPeer::Server(address) => SocketAddr::new(address.ip().to_canonical(), address.port()).to_string(),
        // Each client has an address of its own, and a new port for each connection.
        TcpPeer::Client(port) => format!("a client of port {port}"),
    }
}

fn unix_path(name: &[u8]) -> String {
    match name {
        [] | [0, 0, ..] => "an unnamed Unix socket".to_owned(),
        [0, abstract_name @ ..] => format!("@{}", text(abstract_name)),
        path => text(path),
    }
}

fn file_path(names: &[u8], is_cut: bool) -> String {
    let mut path = String::from(if is_cut { "…" } else { "" });
    for part in names.chunks(NAME_BYTES).rev().map(text).filter(|part| !part.is_empty()) {
        let is_whole = part.len() < NAME_BYTES - 1;
        path.extend(["/", &part, if is_whole { "" } else { "…" }]);
    }
    path
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn name(kind: u16, flags: u32, bytes: &[u8]) -> String {
        let head = PeerHeader { kind, flags, port: 5432, ..PeerHeader::default() };
        parse(&head, bytes).unwrap().peer().unwrap().to_owned()
    }

    #[test]
    fn each_kind_of_peer_has_its_usual_name() {
        let address = Ipv4Addr::new(10, 0, 0, 7);
        assert_eq!(name(kind::IPV4, 0, &address.octets()), "10.0.0.7:5432");
        assert_eq!(name(kind::IPV6, 0, &address.to_ipv6_mapped().octets()), "10.0.0.7:5432");
        assert_eq!(name(kind::IPV6, 0, &1_u128.to_be_bytes()), "[::1]:5432");
        assert_eq!(name(kind::IPV4, flag::INBOUND, &address.octets()), "a client of port 5432");
        assert_eq!(name(kind::UNIX, 0, b"/run/db\0old"), "/run/db");
        assert_eq!(name(kind::UNIX, 0, b"\0bus\0"), "@bus");
        assert_eq!(name(kind::UNIX, 0, &[0; 8]), "an unnamed Unix socket");
    }

    #[test]
    fn a_path_goes_on_across_a_mount_and_shows_where_it_is_cut() {
        let parts = ["a.db", "", "data"].map(|part| format!("{part:\0<NAME_BYTES$}")).concat();
        assert_eq!(name(kind::FILE, 0, parts.as_bytes()), "/data/a.db");
        assert_eq!(name(kind::FILE, flag::CUT, parts.as_bytes()), "…/data/a.db");
    }
}
