//! One OTLP/HTTP collector. Its URL and headers may hold credentials, so only its host is ever shown.

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use perfx_results::error::{Error, Result};
use prost::Message;
use ureq::tls::{PemItem, RootCerts, TlsConfig};

use super::protocol::{Attribute, Request, Resource, ResourceSpans, Response, Scope, ScopeSpans, Span};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: u64 = 64 << 10;
const MAX_BUNDLE_BYTES: u64 = 16 << 20;
/// Where Debian and Alpine, Red Hat, and SUSE keep the certificates that the system trusts.
const BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];
/// In each list a later one overrides an earlier.
const HEADERS: [&str; 2] = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];
const CERTIFICATES: [&str; 2] = ["SSL_CERT_FILE", "OTEL_EXPORTER_OTLP_CERTIFICATE"];
const ATTRIBUTES: &str = "OTEL_RESOURCE_ATTRIBUTES";
const SERVICE: &str = "OTEL_SERVICE_NAME";

pub type Variables = BTreeMap<String, String>;

/// Those in perfx's environment that concern the collector.
pub fn variables() -> Variables {
    let names = [HEADERS, CERTIFICATES, [ATTRIBUTES, SERVICE]].concat();
    let read = |name: &str| Some((name.to_owned(), std::env::var_os(name)?.to_string_lossy().into_owned()));
    names.into_iter().filter_map(read).filter(|(_, value)| !value.is_empty()).collect()
}

pub struct Endpoint {
    /// The scheme, the host and the port.
    pub name: String,
    url: String,
    headers: HeaderMap,
    resource: Resource,
    agent: ureq::Agent,
}

pub struct Failure {
    pub why: String,
    /// How long to wait at least, if another try may succeed.
    pub retry_after: Option<Duration>,
}

impl Endpoint {
    pub fn new(url: &str, variables: &Variables, container: Option<&str>) -> Result<Self> {
        let (name, rest, user) = dissect(url).ok_or_else(|| {
            Error::refusal(
                "--otlp is not an http or https URL",
                "write it as http://HOST:4318, and percent-encode any password in it",
            )
        })?;
        let mut config = ureq::Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            // The headers are meant for this host alone.
            .max_redirects(0)
            .user_agent(concat!("perfx/", env!("CARGO_PKG_VERSION")));
        if name.starts_with("https:") {
            #[expect(deprecated, reason = "the other provider, AWS-LC, adds minutes to every installation")]
            let tls = TlsConfig::builder()
                .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
            config = config.tls_config(tls.root_certs(roots(variables)?).build());
        }
        if ["//localhost", "//127.", "//[::1]"].iter().any(|host| name.contains(host)) {
            config = config.proxy(None);
        }
        Ok(Self {
            url: format!("{name}{rest}"),
            name,
            headers: headers(user.as_deref(), variables)?,
            resource: resource(variables, container)?,
            agent: config.build().new_agent(),
        })
    }

    pub fn encode(&self, spans: Vec<Span>) -> Vec<u8> {
        let scope = Scope { name: "perfx".to_owned(), version: env!("CARGO_PKG_VERSION").to_owned() };
        let (resource, scope_spans) = (self.resource.clone(), vec![ScopeSpans { scope, spans }]);
        Request { resource_spans: vec![ResourceSpans { resource, scope_spans }] }.encode_to_vec()
    }

    /// Returns how many of the spans the collector has rejected.
    pub fn post(&self, body: &[u8]) -> std::result::Result<u64, Failure> {
        let request = self
            .headers
            .iter()
            .fold(self.agent.post(&self.url), |request, (name, value)| request.header(name, value));
        let mut response = request
            .send(body)
            .map_err(|error| Failure { why: explain(&error), retry_after: Some(Duration::ZERO) })?;
        let status = response.status();
        if !status.is_success() {
            let seconds =
                response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let may_pass = [429, 502, 503, 504].contains(&status.as_u16());
            let retry_after = may_pass.then(|| Duration::from_secs(seconds.unwrap_or(0)));
            return Err(Failure { why: format!("it answered {status}"), retry_after });
        }
        let answer =
            response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec().unwrap_or_default();
        let partial = Response::decode(answer.as_slice()).ok().and_then(|answer| answer.partial_success);
        Ok(partial.map_or(0, |partial| partial.rejected_spans.max(0).cast_unsigned()))
    }
}

/// Some of ureq's own messages hold the URL.
fn explain(error: &ureq::Error) -> String {
    match error {
        ureq::Error::Io(error) => error.to_string(),
        ureq::Error::Rustls(error) => error.to_string(),
        ureq::Error::Timeout(_) => format!("it did not answer within {} s", TIMEOUT.as_secs()),
        ureq::Error::HostNotFound => "its host was not found".to_owned(),
        ureq::Error::Protocol(_) => "its answer was not HTTP/1".to_owned(),
        _ => "the connection failed".to_owned(),
    }
}

/// The URL up to its port but without the user; its path and query; and the user with the password.
fn dissect(url: &str) -> Option<(String, String, Option<String>)> {
    let (scheme, after) = url.split_once("://").unwrap_or(("http", url));
    let scheme =
        Some(scheme.to_ascii_lowercase()).filter(|scheme| ["http", "https"].contains(&scheme.as_str()))?;
    let (authority, rest) = after.split_at(after.find(['/', '?', '#']).unwrap_or(after.len()));
    let (user, host) =
        authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
    let uri: Uri = format!("{scheme}://{host}{rest}").parse().ok()?;
    // A slash in a password would make a host of its start.
    let has_sound_port = uri.host()? == host || uri.port().is_some();
    if uri.host()?.is_empty() || !has_sound_port || rest.contains('@') {
        return None;
    }
    let path = if uri.path() == "/" { "/v1/traces" } else { uri.path() };
    let query = uri.query().map_or_else(String::new, |query| format!("?{query}"));
    Some((format!("{scheme}://{host}"), format!("{path}{query}"), user.map(str::to_owned)))
}

fn malformed(variable: &str) -> Error {
    Error::refusal(
        format!("{variable} is malformed"),
        "write it as name=value,name=value, and percent-encode the values",
    )
}

fn pairs(variables: &Variables, variable: &str) -> Result<Vec<(String, String)>> {
    let items = variables.get(variable).into_iter().flat_map(|list| list.split(','));
    let read = |item: &str| {
        let (name, value) = item.split_once('=').ok_or_else(|| malformed(variable))?;
        Ok((name.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned()))
    };
    items.filter(|item| !item.trim().is_empty()).map(read).collect()
}

fn headers(user: Option<&str>, variables: &Variables) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if let Some(user) = user {
        let login: Vec<u8> = percent_decode_str(user).chain((!user.contains(':')).then_some(b':')).collect();
        let value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login)));
        headers.insert(AUTHORIZATION, value.map_err(|_| malformed("--otlp"))?);
    }
    for variable in HEADERS {
        for (name, value) in pairs(variables, variable)? {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            header
                .and_then(|(name, value)| headers.try_insert(name, value).ok())
                .ok_or_else(|| malformed(variable))?;
        }
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
    Ok(headers)
}

fn resource(variables: &Variables, container: Option<&str>) -> Result<Resource> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut all =
        BTreeMap::from([("service.name".to_owned(), "perfx".to_owned()), ("host.name".to_owned(), host)]);
    all.extend(container.map(|id| ("container.id".to_owned(), id.to_owned())));
    all.extend(pairs(variables, ATTRIBUTES)?);
    all.extend(variables.get(SERVICE).map(|name| ("service.name".to_owned(), name.clone())));
    Ok(Resource { attributes: all.into_iter().map(|(key, value)| Attribute::text(&key, value)).collect() })
}

/// Those that a variable names, else the system's, else Mozilla's.
fn roots(variables: &Variables) -> Result<RootCerts> {
    let read = |path: &str| {
        let mut bytes = Vec::new();
        std::fs::File::open(path).ok()?.take(MAX_BUNDLE_BYTES).read_to_end(&mut bytes).ok()?;
        let items = ureq::tls::parse_pem(&bytes).map_while(std::result::Result::ok);
        let found: Vec<_> = items
            .filter_map(|item| if let PemItem::Certificate(one) = item { Some(one) } else { None })
            .collect();
        (!found.is_empty()).then(|| RootCerts::new_with_certs(&found))
    };
    match CERTIFICATES.into_iter().rev().find_map(|variable| variables.get_key_value(variable)) {
        Some((variable, path)) => read(path).ok_or_else(|| {
            Error::refusal(
                format!("cannot read a certificate from {path}"),
                format!("set {variable} to a PEM file, or unset it"),
            )
        }),
        None => Ok(BUNDLES.into_iter().find_map(read).unwrap_or(RootCerts::WebPki)),
    }
}

#[cfg(test)]
mod tests {
    use super::dissect;

    #[test]
    fn a_url_gets_its_path_and_loses_its_credentials() {
        let parts = |url| {
            dissect(url).map(|(name, rest, user)| format!("{name} {rest} {}", user.unwrap_or_default()))
        };
        assert_eq!(parts("otel:4318").unwrap(), "http://otel:4318 /v1/traces ");
        assert_eq!(parts("HTTPS://me:p@ss@[::1]/?key=1").unwrap(), "https://[::1] /v1/traces?key=1 me:p@ss");
        assert_eq!(parts("http://otel/in/traces").unwrap(), "http://otel /in/traces ");
        for url in ["", "grpc://otel", "http://", "http://me:secret", "http://me:12/34@otel", "http://a b"] {
            assert_eq!(parts(url), None, "{url}");
        }
    }
}
