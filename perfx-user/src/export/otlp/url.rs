//! Splits the URL of `--otlp`, so that its credentials can be kept out of every message.

use http::Uri;

pub struct CollectorUrl {
    /// The scheme, the host and the port. This is the only part that is safe to show.
    pub origin: String,
    pub path_and_query: String,
    /// The user and the password, still percent-encoded.
    pub userinfo: Option<String>,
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
        Some(Self { origin: format!("{scheme}://{host}"), path_and_query, userinfo })
    }

    pub fn is_https(&self) -> bool {
        self.origin.starts_with("https:")
    }

    pub fn is_loopback(&self) -> bool {
        ["//localhost", "//127.", "//[::1]"].iter().any(|host| self.origin.contains(host))
    }
}

#[cfg(test)]
mod tests {
    use super::CollectorUrl;

    #[test]
    fn a_url_gets_its_path_and_loses_its_credentials() {
        let parts = |url| {
            let CollectorUrl { origin, path_and_query, userinfo } = CollectorUrl::parse(url)?;
            Some(format!("{origin} {path_and_query} {}", userinfo.unwrap_or_default()))
        };
        assert_eq!(parts("otel:4318").unwrap(), "http://otel:4318 /v1/traces ");
        assert_eq!(parts("HTTPS://me:p@ss@[::1]/?key=1").unwrap(), "https://[::1] /v1/traces?key=1 me:p@ss");
        assert_eq!(parts("http://otel/in/traces").unwrap(), "http://otel /in/traces ");
        for url in ["", "grpc://otel", "http://", "http://me:secret", "http://me:12/34@otel", "http://a b"] {
            assert_eq!(parts(url), None, "{url}");
        }
    }
}
