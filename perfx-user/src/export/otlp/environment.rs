//! Reads the exporter's headers, resource attributes and certificates from OpenTelemetry's environment
//! variables.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use perfx_results::error::{Error, Result};
use ureq::tls::{PemItem, RootCerts};

use super::protocol::{Attribute, Resource};

/// The variables that hold headers. The later one overrides the earlier.
const HEADER_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];
/// The variables that name a file of certificates. The later one overrides the earlier.
const CERTIFICATE_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "OTEL_EXPORTER_OTLP_CERTIFICATE"];
const ATTRIBUTES_VARIABLE: &str = "OTEL_RESOURCE_ATTRIBUTES";
const SERVICE_VARIABLE: &str = "OTEL_SERVICE_NAME";

/// Where Debian and Alpine, Red Hat, and SUSE keep the certificates that the system trusts.
const SYSTEM_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];
const MAX_BUNDLE_BYTES: u64 = 16 << 20;

pub type Variables = BTreeMap<String, String>;

/// Returns the variables in perfx's environment that configure the exporter. An empty one counts as unset.
pub fn variables() -> Variables {
    let mut variables = Variables::new();
    for name in [HEADER_VARIABLES, CERTIFICATE_VARIABLES, [ATTRIBUTES_VARIABLE, SERVICE_VARIABLE]].concat() {
        if let Some(value) = std::env::var_os(name)
            && !value.is_empty()
        {
            variables.insert(name.to_owned(), value.to_string_lossy().into_owned());
        }
    }
    variables
}

/// Returns the error for a variable that cannot be parsed. It never shows the value, which may be a secret.
fn malformed(variable: &str) -> Error {
    Error::refusal(
        format!("{variable} is malformed"),
        "write it as name=value,name=value, and percent-encode the values",
    )
}

/// Parses a variable of the form `name=value,name=value`, whose values are percent-encoded.
fn parse_pairs(variables: &Variables, variable: &str) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    let list = variables.get(variable).map_or("", String::as_str);
    for item in list.split(',').filter(|item| !item.trim().is_empty()) {
        let (name, value) = item.split_once('=').ok_or_else(|| malformed(variable))?;
        let value = percent_decode_str(value.trim()).decode_utf8_lossy();
        pairs.push((name.trim().to_owned(), value.into_owned()));
    }
    Ok(pairs)
}

/// Returns the headers of every request. The URL's `userinfo` becomes basic authentication.
pub fn headers(userinfo: Option<&str>, variables: &Variables) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    if let Some(userinfo) = userinfo {
        let mut login: Vec<u8> = percent_decode_str(userinfo).collect();
        if !userinfo.contains(':') {
            login.push(b':');
        }
        let value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login)));
        headers.insert(AUTHORIZATION, value.map_err(|_| malformed("--otlp"))?);
    }
    for variable in HEADER_VARIABLES {
        for (name, value) in parse_pairs(variables, variable)? {
            let name = HeaderName::try_from(name).map_err(|_| malformed(variable))?;
            let value = HeaderValue::try_from(value).map_err(|_| malformed(variable))?;
            headers.try_insert(name, value).map_err(|_| malformed(variable))?;
        }
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
    Ok(headers)
}

/// Returns the resource that all spans belong to. `container` is the id of the traced container.
pub fn resource(variables: &Variables, container: Option<&str>) -> Result<Resource> {
    let mut attributes = BTreeMap::new();
    attributes.insert("service.name".to_owned(), "perfx".to_owned());
    attributes
        .insert("host.name".to_owned(), rustix::system::uname().nodename().to_string_lossy().into_owned());
    if let Some(id) = container {
        attributes.insert("container.id".to_owned(), id.to_owned());
    }
    attributes.extend(parse_pairs(variables, ATTRIBUTES_VARIABLE)?);
    if let Some(name) = variables.get(SERVICE_VARIABLE) {
        attributes.insert("service.name".to_owned(), name.clone());
    }
    Ok(Resource {
        attributes: attributes.into_iter().map(|(key, value)| Attribute::string(&key, value)).collect(),
    })
}

/// Returns the certificates to trust: those in the file that a variable names, or else the system's, or
/// else Mozilla's.
pub fn root_certificates(variables: &Variables) -> Result<RootCerts> {
    let named =
        CERTIFICATE_VARIABLES.into_iter().rev().find_map(|variable| variables.get_key_value(variable));
    let Some((variable, path)) = named else {
        return Ok(SYSTEM_BUNDLES.into_iter().find_map(read_bundle).unwrap_or(RootCerts::WebPki));
    };
    read_bundle(path).ok_or_else(|| {
        Error::refusal(
            format!("cannot read a certificate from {path}"),
            format!("set {variable} to a PEM file, or unset it"),
        )
    })
}

/// Reads a PEM file. Returns `None` if it cannot be read or holds no certificate.
fn read_bundle(path: &str) -> Option<RootCerts> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_BUNDLE_BYTES).read_to_end(&mut bytes).ok()?;
    let mut certificates = Vec::new();
    for item in ureq::tls::parse_pem(&bytes).map_while(std::result::Result::ok) {
        if let PemItem::Certificate(certificate) = item {
            certificates.push(certificate);
        }
    }
    (!certificates.is_empty()).then(|| RootCerts::new_with_certs(&certificates))
}
