//! The options for services and containers, and for the systems that watch them.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use clap::Args;
use perfx_results::error::Result;

use crate::process::Group;

#[derive(Args)]
pub struct GroupOptions {
    /// Every Python process in this cgroup, such as system.slice/shop.service, through restarts
    #[arg(long, value_name = "PATH", conflicts_with = "no_subprocesses")]
    cgroup: Option<PathBuf>,
    /// Every Python process in this container, by its id or the start of that, while it keeps that id
    #[arg(long, value_name = "ID", conflicts_with = "no_subprocesses")]
    container: Option<String>,
}

impl GroupOptions {
    pub fn find(&self) -> Result<Option<Group>> {
        let of_container = || self.container.as_deref().map(Group::of_container);
        self.cgroup.as_deref().map(Group::at).or_else(of_container).transpose()
    }
}

#[derive(Args)]
pub struct ExportOptions {
    /// Serve metrics for Prometheus at HOST:PORT; a bare port means loopback
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub prometheus: Option<SocketAddr>,
    // Left as text, since clap would print a bad value with any password in it.
    #[arg(
        long,
        value_name = "URL",
        help = "Send slow calls as OpenTelemetry spans to this OTLP/HTTP collector, such as http://localhost:4318"
    )]
    pub otlp: Option<String>,
}

impl ExportOptions {
    pub fn is_any(&self) -> bool {
        self.prometheus.is_some() || self.otlp.is_some()
    }
}

fn address(text: &str) -> std::result::Result<SocketAddr, &'static str> {
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    // Some exporters take `:9464` for every interface, which must not be opened by a guess.
    let found = text.to_socket_addrs().ok().filter(|_| !text.starts_with(':'));
    found.and_then(|all| all.min_by_key(SocketAddr::is_ipv6)).ok_or(
        "expected a port for loopback, such as 9464, or an address, such as 0.0.0.0:9464 or [::1]:9464",
    )
}

#[cfg(test)]
mod tests {
    use super::address;

    #[test]
    fn only_an_explicit_address_leaves_loopback() {
        let shown = ["9464", "0.0.0.0:1", "[::1]:2"].map(|text| address(text).unwrap().to_string());
        assert_eq!(shown, ["127.0.0.1:9464", "0.0.0.0:1", "[::1]:2"]);
        assert!([":9464", "65536", "", "127.0.0.1"].iter().all(|text| address(text).is_err()));
    }
}
