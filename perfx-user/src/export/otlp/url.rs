//! Splits the URL of `--otlp`, so that its credentials can be kept out of every message.

use std::net::IpAddr;

use http::Uri;

pub struct CollectorUrl {
    /// The scheme, the host and the port. This is the only part that is safe to show.
    pub origin: String,
    pub path_and_query: String,
    /// The user and the password, still percent-encoded.
    pub userinfo: Option<String>,
    /// Whether the collector is on this machine.
    pub is_loopback: bool,
}

impl CollectorUrl {
    /// Parses an http or https URL. The scheme defaults to http, and the path to that of OTLP's traces.
    pub fn parse(url: &str) -> Option<Self> {
        let (scheme, after_scheme) = url.split_once("://").unwrap_or(("http", url));
        let scheme = scheme.to_ascii_lowercase();
        if scheme != "http" && scheme != "https" {
            return None;
        }
        // The credentials are cut out before `Uri` parses the URL, since `Uri` rejects some characters that a
        // password may contain.
        let authority_length = after_scheme.find(['/', '?', '#']).unwrap_or(after_scheme.len());
        let (authority, rest) = after_scheme.split_at(authority_length);
        let (userinfo, host) = match authority.rsplit_once('@') {
            Some((userinfo, host)) => (Some(userinfo.to_owned()), host),
            None => (None, authority),
        };
        let uri: Uri = format!("{scheme}://{host}{rest}").parse().ok()?;
        // If a password has an unescaped slash, as in `http://me:12/34@otel`, the text before the slash
        // parses as the host and the port, and messages would reveal it. Such a URL has an invalid port or an
        // `@` in its path, so both are rejected.
        let has_valid_port = uri.host()? == host || uri.port().is_some();
        if uri.host()?.is_empty() || !has_valid_port || rest.contains('@') {
            return None;
        }
        let path = if uri.path() == "/" { "/v1/traces" } else { uri.path() };
        let path_and_query = match uri.query() {
            Some(query) => format!("{path}?{query}"),
            None => path.to_owned(),
        };
        let is_loopback = is_loopback(uri.host()?);
        Some(Self { origin: format!("{scheme}://{host}"), path_and_query, userinfo, is_loopback })
    }

    pub fn is_https(&self) -> bool {
        self.origin.starts_with("https:")
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::CollectorUrl;

    #[test]
    fn a_url_gets_its_path_and_loses_its_credentials() {
        let parts = |url| {
            let CollectorUrl { origin, path_and_query, userinfo, .. } = CollectorUrl::parse(url)?;
            Some(format!("{origin} {path_and_query} {}", userinfo.unwrap_or_default()))
        };
        assert_eq!(parts("otel:4318").unwrap(), "http://otel:4318 /v1/traces ");
        assert_eq!(parts("HTTPS://me:p@ss@[::1]/?key=1").unwrap(), "https://[::1] /v1/traces?key=1 me:p@ss");
        assert_eq!(parts("http://otel/in/traces").unwrap(), "http://otel /in/traces ");
        for url in ["", "grpc://otel", "http://", "http://me:secret", "http://me:12/34@otel", "http://a b"] {
            assert_eq!(parts(url), None, "{url}");
        }
    }

    #[test]
    fn a_host_that_only_starts_like_a_loopback_one_is_remote() {
        let is_loopback = |url| CollectorUrl::parse(url).unwrap().is_loopback;
        assert_eq!(["LocalHost:4318", "127.0.0.2", "https://[::1]:4318"].map(is_loopback), [true; 3]);
        assert_eq!(["localhost.example.com", "127.example.com", "10.0.0.1"].map(is_loopback), [false; 3]);
    }
}
