//! The route to a server: direct, or through an HTTP, HTTPS or SOCKS5 proxy.

use std::net::IpAddr;
use std::time::Duration;

use http::Uri;
use http::uri::Authority;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use kube_client::Config;
use regatta_core::{Error, Result};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub struct Route {
    pub dialer: Dialer,
    /// Its host and port, without its password.
    pub proxy: Option<String>,
}

impl Route {
    /// As in kubectl, an `https://` proxy is held to the cluster's `tls`.
    pub fn to(config: &Config, tls: &ClientConfig) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let Some(url) = &config.proxy_url else {
            let dialer = Dialer::new(tcp.map_response(Into::into).map_err(Into::into));
            return Ok(Self {
                dialer,
                proxy: None,
            });
        };
        let matcher = Matcher::builder().all(url.to_string()).build_lossy();
        let proxy = matcher
            .intercept(&config.cluster_url)
            .ok_or_else(unusable)?;
        let address = address(proxy.uri()).ok_or_else(unusable)?;
        let dialer = if let Some("http" | "https") = proxy.uri().scheme_str() {
            let connector = HttpsConnector::from((tcp, tls.clone()));
            let mut tunnel = Tunnel::new(proxy.uri().clone(), connector);
            if let Some(authorization) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(authorization.clone());
            }
            Dialer::new(tunnel.map_err(Into::into))
        } else {
            let url = format!("socks5://{address}").parse();
            let mut socks = SocksV5::new(url.map_err(|_| unusable())?, tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            Dialer::new(socks.map_response(Into::into).map_err(Into::into))
        };
        let proxy = Some(address);
        Ok(Self { dialer, proxy })
    }
}

fn unusable() -> Error {
    Error::new("the proxy for this cluster is not an http://, https:// or socks5:// address")
        .hint("correct proxy-url in the kubeconfig, or HTTPS_PROXY")
}

fn address(url: &Uri) -> Option<String> {
    Some(format!("{}:{}", url.host()?, port(url)?))
}

/// `None` for a scheme that is not spoken here.
fn port(url: &Uri) -> Option<u16> {
    let usual = match url.scheme_str()? {
        "http" => 80,
        "https" => 443,
        "socks5" | "socks5h" => 1080,
        _ => return None,
    };
    Some(url.port_u16().unwrap_or(usual))
}

pub fn is_this_machine(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Whether `HTTPS_PROXY` does not apply. As in kubectl, it never applies to this machine.
pub fn is_reached_directly(server: &Uri, no_proxy: &str) -> bool {
    // The matcher knows neither ports nor `*.example.com`.
    let host = |entry: &str| {
        let entry = entry.strip_prefix("*.").unwrap_or(entry);
        match entry.parse::<Authority>() {
            Ok(named) if named.port().is_some() => (named.port_u16() == port(server))
                .then(|| named.host().trim_matches(['[', ']']).to_owned()),
            _ => Some(entry.to_owned()),
        }
    };
    let hosts: Vec<_> = no_proxy
        .split(',')
        .map(str::trim)
        .filter_map(host)
        .collect();
    let matcher = Matcher::builder().https("http://proxy").no(hosts.join(","));
    is_this_machine(server) || matcher.build_lossy().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_of_the_environment_spares_this_machine_and_the_exceptions() {
        for (server, no_proxy, is_direct) in [
            ("127.0.0.1:6443", "", true),
            ("[::1]:6443", "", true),
            ("api.corp.test", "other.test, .corp.test", true),
            ("api.corp.test", "*.corp.test", true),
            ("api.corp.test", "API.corp.test:443", true),
            ("api.corp.test:6443", ".corp.test:6443", true),
            ("api.corp.test:6443", "*.corp.test:6443", true),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("10.1.2.3:6443", "10.0.0.0/8", true),
            ("10.1.2.3:6443", "*", true),
            ("[fd00::1]:6443", "fd00::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("api.corp.test:6443", "api.corp.test:443", false),
            ("api.corp.test", "other.test", false),
            ("10.1.2.3:6443", "", false),
        ] {
            let url = format!("https://{server}").parse().unwrap();
            assert_eq!(
                is_reached_directly(&url, no_proxy),
                is_direct,
                "{server} {no_proxy}"
            );
        }
    }

    #[test]
    fn a_proxy_without_a_port_has_that_of_its_scheme() {
        let of = |url| address(&Uri::from_static(url));
        assert_eq!(of("socks5://gate.test").unwrap(), "gate.test:1080");
        assert_eq!(of("https://gate.test").unwrap(), "gate.test:443");
        assert_eq!(of("socks4://gate.test:1080"), None);
    }
}
