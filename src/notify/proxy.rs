//! Selects the proxy for a URL from the environment variables.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::Proxy;
use ureq::http::Uri;

use super::variables::{NO_PROXY_VARIABLES, PROXY_VARIABLES};
use super::{DeliveryEnvironment, DeliveryError};

/// Returns `None` for a direct connection. The error omits the variable's value, which can contain a password.
pub(super) fn select_proxy(url: &str, variables: &DeliveryEnvironment) -> Result<Option<Proxy>, DeliveryError> {
    let Some((name, address)) = PROXY_VARIABLES.iter().find_map(|name| Some((name, variables.get(name)?))) else {
        return Ok(None);
    };
    if url.parse().is_ok_and(|url| is_exempt(&url, variables)) {
        return Ok(None);
    }
    let proxy = Proxy::new(address).map_err(|_| {
        DeliveryError::from_cause(format!("{name} is not a valid http, https, socks4, socks4a, socks5 or socks5h URL"))
    });
    proxy.map(Some)
}

/// Loopback is always exempt, because through a proxy it would address the proxy's machine.
fn is_exempt(url: &Uri, variables: &DeliveryEnvironment) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    let lists = NO_PROXY_VARIABLES.iter().filter_map(|name| variables.get(name));
    let mut entries = lists.flat_map(|list| list.split([',', ' '])).filter(|entry| !entry.is_empty());
    host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        || entries.any(|entry| matches_entry(&entry.to_ascii_lowercase(), &host, port))
}

/// `entry` is a CIDR range, an IP address or a domain with an optional port, or a prefix followed by `*`.
/// ureq's own matching has neither ranges nor subdomains of a bare domain.
fn matches_entry(entry: &str, host: &str, port: u16) -> bool {
    let host_address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return host_address.is_some_and(|address| network.contains(&address));
    }
    let pattern = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry).trim_matches(['[', ']']);
    if let Some(prefix) = pattern.strip_suffix('*') {
        return host.starts_with(prefix);
    }
    if host_address.is_some() {
        return pattern.parse().ok() == host_address;
    }
    let domain = pattern.trim_start_matches('*').trim_matches('.');
    host.strip_suffix(domain).is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_matches_domains_addresses_ranges_and_ports() {
        for (no_proxy, url, expected_direct) in [
            ("corp.example", "https://ntfy.corp.example", true),
            ("corp.example", "https://CORP.example./topic", true),
            ("corp.example", "https://othercorp.example", false),
            (".corp.example", "https://ntfy.corp.example", true),
            ("*.corp.example", "https://ntfy.corp.example", true),
            ("other.example, corp.example:8443", "https://corp.example:8443", true),
            ("corp.example:8443", "https://corp.example", false),
            ("10.0.0.0/8", "http://10.1.2.3:9093", true),
            ("10.0.0.0/8", "http://192.0.2.1", false),
            ("2001:db8::/32", "http://[2001:db8::1]", true),
            ("2001:db8::1", "http://[2001:db8::1]:80", true),
            ("[2001:db8::1]:80", "http://[2001:db8::1]", true),
            ("2.1", "http://192.0.2.1", false),
            ("192.0.*", "http://192.0.2.1", true),
            ("*", "https://corp.example", true),
            (",", "https://corp.example", false),
            ("", "http://[::1]:9093", true),
        ] {
            let pairs = [("ALL_PROXY", "socks5://proxy.invalid"), ("no_proxy", no_proxy)];
            let variables =
                DeliveryEnvironment::default().with_variables(pairs.map(|(name, value)| (name.into(), value.into())));
            assert_eq!(select_proxy(url, &variables).unwrap().is_none(), expected_direct, "{no_proxy} for {url}");
        }
    }
}
