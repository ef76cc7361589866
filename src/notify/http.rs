//! Sends JSON by HTTP POST. The URL can contain a secret, so no error message includes it.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Error};

use super::proxy::select_proxy;
use super::variables::CERTIFICATE_VARIABLES;
use super::{DeliveryEnvironment, DeliveryError, telegram};
use crate::facts::{SignedDuration, format_duration};
use crate::os;

const MAX_RESPONSE_BYTES: u64 = 64 << 10;

pub(super) struct HttpRequest {
    pub url: String,
    pub body: Value,
}

/// Sends `request`. If the server rejects it, `sanitize` prepares the response text for the error message.
pub(super) fn post_json(
    request: &HttpRequest,
    bearer_token: Option<String>,
    variables: &DeliveryEnvironment,
    timeout: SignedDuration,
    sanitize: impl FnOnce(&str) -> String,
) -> Result<(), DeliveryError> {
    let to_delivery_error = |error| DeliveryError::from_cause(describe_error(&error, timeout));
    #[allow(
        deprecated,
        reason = "the other provider runs code when the process starts, which every hook would pay for"
    )]
    let tls =
        TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .tls_config(tls.root_certs(load_root_certificates(variables)).build())
        .proxy(select_proxy(&request.url, variables)?)
        .timeout_global(Some(os::to_timeout(timeout)))
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("genesis/", env!("CARGO_PKG_VERSION")));
    let mut post = Agent::from(config.build()).post(&request.url).content_type("application/json");
    if let Some(token) = bearer_token {
        post = post.header("Authorization", format!("Bearer {token}"));
    }
    let mut response = post.send(request.body.to_string()).map_err(to_delivery_error)?;
    if response.status().is_success() {
        return Ok(());
    }
    let retry_after_header = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
    let is_html = response.body().mime_type() == Some("text/html");
    let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec().unwrap_or_default();
    let json = serde_json::from_slice(&body).unwrap_or_default();
    let reason = telegram::parse_error_description(&json)
        .unwrap_or_else(|| String::from_utf8_lossy(body.trim_ascii()).into_owned());
    let reason = if is_html || reason.is_empty() { String::new() } else { format!(" ({})", sanitize(&reason)) };
    Err(DeliveryError::Failed {
        cause: format!("the server answered {}{reason}", response.status()),
        retry_after: retry_after_header.or(telegram::parse_retry_after(&json)).map(SignedDuration::from_secs),
    })
}

/// Loads the root certificates that the system trusts. If there are none, as in a minimal container, returns the
/// bundled public roots.
fn load_root_certificates(variables: &DeliveryEnvironment) -> RootCerts {
    let [file, directory] = CERTIFICATE_VARIABLES.map(|name| variables.get(name).map(Path::new));
    // Both loaders read `SSL_CERT_FILE` whatever its type, and would block on a FIFO.
    let is_special = file.is_some_and(|path| path.exists() && !path.is_file());
    let configured = rustls_native_certs::load_certs_from_paths(file.filter(|_| !is_special), directory).certs;
    let system = if is_special { Vec::new() } else { rustls_native_certs::load_native_certs().certs };
    let certificates = [system, configured].concat();
    if certificates.is_empty() {
        RootCerts::WebPki
    } else {
        certificates.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).into()
    }
}

fn describe_error(error: &Error, timeout: SignedDuration) -> String {
    match error {
        Error::Timeout(_) => format!("the server did not answer within {}", format_duration(timeout)),
        Error::HostNotFound => "the server's host name cannot be resolved".into(),
        Error::Io(error) => format!("the connection failed: {error}"),
        Error::Rustls(error) => format!("the connection is not secure: {error}"),
        Error::BadUri(_) | Error::Http(_) => "the address or the token is malformed".into(),
        Error::ConnectProxyFailed(_) => "the proxy refused the connection".into(),
        _ => "the HTTP request failed".into(),
    }
}
