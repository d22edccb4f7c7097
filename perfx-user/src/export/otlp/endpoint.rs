//! Posts spans to an OpenTelemetry collector. The URL and the headers may hold credentials, so messages show
//! only the URL's origin: its scheme, host and port.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use perfx_results::error::{Error, Result};
use prost::Message;
use ureq::tls::TlsConfig;

use super::environment::{self, Variables};
use super::protocol::{ExportRequest, ExportResponse, Resource, ResourceSpans, Scope, ScopeSpans, Span};
use super::url::CollectorUrl;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: u64 = 64 << 10;
/// OTLP allows a request to be sent again after these responses, and after no others.
const RETRYABLE: [StatusCode; 4] = [
    StatusCode::TOO_MANY_REQUESTS,
    StatusCode::BAD_GATEWAY,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::GATEWAY_TIMEOUT,
];

pub struct Endpoint {
    /// The scheme, the host and the port.
    pub origin: String,
    url: String,
    headers: HeaderMap,
    resource: Resource,
    client: ureq::Agent,
}

pub struct PostError {
    pub reason: String,
    /// The least time to wait before a retry. This is `None` if a retry cannot succeed.
    pub retry_after: Option<Duration>,
}

impl Endpoint {
    /// Checks the URL and the variables, without connecting. `container` is the id of the traced container.
    pub fn new(url: &str, variables: &Variables, container: Option<&str>) -> Result<Self> {
        let url = CollectorUrl::parse(url).ok_or_else(|| {
            Error::refusal(
                "--otlp is not an http or https URL",
                "write it as http://HOST:4318, and percent-encode any password in it",
            )
        })?;
        let mut config = ureq::Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            // Redirects are not followed, since one could send the credentials in the headers to another
            // host.
            .max_redirects(0)
            .user_agent(concat!("perfx/", env!("CARGO_PKG_VERSION")));
        if url.is_https() {
            #[expect(deprecated, reason = "the other provider, AWS-LC, adds minutes to every installation")]
            let tls = TlsConfig::builder()
                .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
            config = config.tls_config(tls.root_certs(environment::root_certificates(variables)?).build());
        }
        if url.is_loopback {
            config = config.proxy(None);
        }
        tracing::debug!("spans will be exported to {}", url.origin);
        Ok(Self {
            url: format!("{}{}", url.origin, url.path_and_query),
            origin: url.origin,
            headers: environment::headers(url.userinfo.as_deref(), variables)?,
            resource: environment::resource(variables, container)?,
            client: config.build().new_agent(),
        })
    }

    /// Encodes a batch of spans as the body of a request.
    pub fn encode(&self, spans: Vec<Span>) -> Vec<u8> {
        let scope = Scope { name: "perfx".to_owned(), version: env!("CARGO_PKG_VERSION").to_owned() };
        let spans =
            ResourceSpans { resource: self.resource.clone(), scope_spans: vec![ScopeSpans { scope, spans }] };
        ExportRequest { resource_spans: vec![spans] }.encode_to_vec()
    }

    /// Posts a batch once. Returns how many of its spans the collector rejected.
    pub fn post(&self, body: &[u8]) -> std::result::Result<u64, PostError> {
        let mut request = self.client.post(&self.url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let mut response = request
            .send(body)
            .map_err(|error| PostError { reason: explain(&error), retry_after: Some(Duration::ZERO) })?;
        let status = response.status();
        if !status.is_success() {
            let seconds =
                response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let retry_after = RETRYABLE.contains(&status).then(|| Duration::from_secs(seconds.unwrap_or(0)));
            return Err(PostError { reason: format!("it answered {status}"), retry_after });
        }
        // The status says that the batch arrived, so a body that cannot be read is not an error.
        let body =
            response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec().unwrap_or_default();
        let partial =
            ExportResponse::decode(body.as_slice()).ok().and_then(|response| response.partial_success);
        Ok(partial.map_or(0, |partial| partial.rejected_spans.max(0).cast_unsigned()))
    }
}

/// Says why a request failed. It avoids ureq's own messages, some of which hold the URL.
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
