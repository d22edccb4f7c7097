//! The options that export a trace to Prometheus and OpenTelemetry.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use clap::Args;

#[derive(Args)]
pub struct ExportOptions {
    /// Serve metrics for Prometheus at HOST:PORT; a bare port means loopback
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    pub prometheus: Option<SocketAddr>,
    // The URL is kept as text and parsed later, because clap's error for a bad value would print the whole
    // value, with any password in it.
    #[arg(
        long,
        value_name = "URL",
        help = "Send slow calls as OpenTelemetry spans to this OTLP/HTTP collector, such as http://localhost:4318"
    )]
    pub otlp: Option<String>,
    /// Let the values of --capture, --group-by and --size reach Prometheus and the collector
    #[arg(long)]
    pub export_values: bool,
}

impl ExportOptions {
    pub fn is_any(&self) -> bool {
        self.prometheus.is_some() || self.otlp.is_some()
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    const EXPECTED: &str =
        "expected a port for loopback, such as 9464, or an address, such as 0.0.0.0:9464 or [::1]:9464";
    if let Ok(port) = text.parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    // Some exporters read `:9464` as every interface. perfx opens a port to the network only when told to.
    if text.starts_with(':') {
        return Err(EXPECTED);
    }
    let addresses = text.to_socket_addrs().map_err(|_| EXPECTED)?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or(EXPECTED)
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
