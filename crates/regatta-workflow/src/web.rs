//! Sends one HTTP request: a webhook, a smoke test or a query.
//!
//! No error here has the URL in it, since many a webhook's URL is its password.

use std::collections::BTreeMap;
use std::time::Duration;

use regatta_core::error::root_cause;
use regatta_core::{Error, Result};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Url};
pub use reqwest::{Method, StatusCode};
use serde_json::Value;

const LARGEST_BODY: usize = 1 << 20;
const MOST_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// It holds credentials, so it does not print.
#[derive(Clone)]
pub struct Request {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Option<Vec<u8>>,
    authorities: Vec<Certificate>,
    follows_redirects: bool,
    timeout: Option<Duration>,
}

pub struct Response {
    pub status: StatusCode,
    /// With names in lower case, and the values of one name joined by commas.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Request {
    pub fn new(method: Method, url: &str) -> Result<Self> {
        let invalid = |why: &dyn std::fmt::Display| {
            Error::new(format!("the URL is not valid: {why}"))
                .hint("write one such as https://example.com/path")
        };
        let url = Url::parse(url.trim()).map_err(|error| invalid(&error))?;
        if !is_web(&url) {
            return Err(invalid(&"it starts with neither http:// nor https://"));
        }
        Ok(Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: None,
            authorities: Vec::new(),
            follows_redirects: true,
            timeout: None,
        })
    }

    /// Replaces an earlier header of that name.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        let key = HeaderName::try_from(name).map_err(|_| {
            Error::new(format!("`{name}` cannot name a header"))
                .hint("use letters, digits and dashes")
        })?;
        let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
            Error::new(format!(
                "the header {name} has a line end or another control character"
            ))
            .hint("put its value on one line")
        })?;
        value.set_sensitive(true);
        self.headers.insert(key, value);
        Ok(self)
    }

    /// `content_type` counts unless a header names another.
    #[must_use]
    pub fn body(mut self, content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        let header = self.headers.entry(reqwest::header::CONTENT_TYPE);
        header.or_insert(HeaderValue::from_static(content_type));
        self.body = Some(body.into());
        self
    }

    #[must_use]
    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    /// Appends to the URL's path and to its query.
    #[must_use]
    pub fn below(mut self, path: &[&str], query: &[(&str, &str)]) -> Self {
        if let Ok(mut segments) = self.url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        self.url.query_pairs_mut().extend_pairs(query);
        self
    }

    /// Trusts the certificates in `pem` beside the system's.
    pub fn trusting(mut self, pem: &[u8]) -> Result<Self> {
        self.authorities = Certificate::from_pem_bundle(pem).unwrap_or_default();
        if self.authorities.is_empty() {
            return Err(Error::new("it holds no certificate").hint("give a CA in PEM format"));
        }
        Ok(self)
    }

    #[must_use]
    pub fn without_redirects(mut self) -> Self {
        self.follows_redirects = false;
        self
    }

    /// The limit of each exchange. Without one, only connecting has a limit.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// The user and the password, as they stand in the URL.
    pub fn login(&self) -> Option<(&str, &str)> {
        Some((self.url.username(), self.url.password()?))
    }

    /// Sends it once. Any status is a response, also that of a redirect that is not followed.
    pub async fn send(mut self) -> Result<Response> {
        for _ in 0..=MOST_REDIRECTS {
            let mut request = (self
                .client()?
                .request(self.method.clone(), self.url.clone()))
            .headers(self.headers.clone());
            if let Some(body) = &self.body {
                request = request.body(body.clone());
            }
            if let Some(timeout) = self.timeout {
                request = request.timeout(timeout);
            }
            let response = request.send().await.map_err(unanswered)?;
            let location = response.headers().get(LOCATION);
            match location.and_then(|to| self.redirected(response.status(), to.to_str().ok()?)) {
                Some(next) => self = next,
                None => return Response::read(response).await,
            }
        }
        Err(Error::new(format!(
            "it redirects more than {MOST_REDIRECTS} times"
        )))
    }

    /// The library would keep a header such as `X-Api-Key` for another host, and would turn a
    /// redirected webhook into a GET that succeeds without delivering anything.
    fn redirected(&self, status: StatusCode, location: &str) -> Option<Self> {
        let mut next = self.clone();
        next.url = self.url.join(location).ok().filter(is_web)?;
        let only_reads = matches!(self.method, Method::GET | Method::HEAD);
        match status.as_u16() {
            _ if !self.follows_redirects => return None,
            _ if (self.url.scheme(), next.url.scheme()) == ("https", "http") => return None,
            301..=303 if only_reads => {}
            303 => (next.method, next.body) = (Method::GET, None),
            307 | 308 => {}
            _ => return None,
        }
        if next.url.origin() != self.url.origin() {
            if next.body.is_some() || !matches!(next.method, Method::GET | Method::HEAD) {
                return None;
            }
            next.headers.clear();
        }
        Some(next)
    }

    #[expect(
        deprecated,
        reason = "the other provider, aws-lc, takes minutes to compile"
    )]
    fn client(&self) -> Result<Client> {
        // It fails only if the process has a provider already.
        drop(rustls::crypto::ring::default_provider().install_default());
        let mut builder = Client::builder()
            .user_agent(concat!("regatta/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT);
        builder = match self.url.scheme() {
            "https" => builder.tls_certs_merge(self.authorities.clone()),
            // The system's roots are slow to load, and a small image has none.
            _ => builder.tls_certs_only([]),
        };
        if is_loopback(&self.url) {
            builder = builder.no_proxy();
        }
        builder.build().map_err(|error| {
            Error::new(format!("cannot set up TLS: {}", root_cause(&error)))
                .hint("install the system's CA certificates, or set SSL_CERT_FILE")
        })
    }
}

impl Response {
    async fn read(mut response: reqwest::Response) -> Result<Self> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_BODY {
                return Err(Error::new("the response is larger than 1 MiB").hint("ask for less"));
            }
        }
        let joined = |name: &HeaderName| {
            let values = response.headers().get_all(name).iter();
            let values: Vec<_> =
                (values.map(|it| String::from_utf8_lossy(it.as_bytes()))).collect();
            (name.to_string(), values.join(", "))
        };
        Ok(Self {
            status: response.status(),
            headers: response.headers().keys().map(joined).collect(),
            body: String::from_utf8_lossy(&body).into_owned(),
        })
    }

    /// Null if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(self.body.trim_start_matches('\u{feff}')).unwrap_or_default()
    }
}

/// `url` whole, so that a mask can find it, or only its host if it has a login or a query.
pub fn shown(url: &str) -> String {
    if !url.contains(['@', '?']) {
        return url.to_owned();
    }
    match Url::parse(url).ok().filter(is_web) {
        Some(url) => format!("{}/...", url.origin().ascii_serialization()),
        None => "a URL".to_owned(),
    }
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || (host.parse()).is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

fn unanswered(error: reqwest::Error) -> Error {
    let reason = root_cause(&error.without_url());
    let hint = if reason.contains("certificate") {
        "if its certificate comes from a CA of your own, name that as `ca`"
    } else {
        "check the URL, and that this machine can reach it"
    };
    Error::new(format!("no answer: {reason}")).hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(method: Method, code: u16, location: &str) -> Option<(Method, usize)> {
        let request = Request::new(method, "https://a.example/hook").unwrap();
        let request = request.header("x-api-key", "k").unwrap();
        let next = request.redirected(StatusCode::from_u16(code).unwrap(), location)?;
        Some((next.method, next.headers.len()))
    }

    #[test]
    fn headers_follow_a_redirect_within_their_origin_only() {
        assert_eq!(after(Method::GET, 302, "/next"), Some((Method::GET, 1)));
        for elsewhere in [
            "https://b.example/",
            "https://a.example:8443/",
            "//b.example",
        ] {
            assert_eq!(after(Method::GET, 302, elsewhere), Some((Method::GET, 0)));
        }
    }

    #[test]
    fn a_write_is_neither_sent_elsewhere_nor_turned_into_a_read_unasked() {
        assert_eq!(after(Method::POST, 307, "/next"), Some((Method::POST, 1)));
        assert_eq!(after(Method::POST, 303, "/done"), Some((Method::GET, 1)));
        assert_eq!(after(Method::POST, 301, "/next"), None);
        assert_eq!(after(Method::POST, 307, "https://b.example/"), None);
    }

    #[test]
    fn a_redirect_does_not_leave_https() {
        assert_eq!(after(Method::GET, 302, "http://a.example/"), None);
        assert_eq!(after(Method::GET, 302, "ftp://a.example/"), None);
    }

    #[test]
    fn a_login_and_a_query_are_not_shown() {
        assert_eq!(shown("https://me:pw@a.example/x"), "https://a.example/...");
        assert_eq!(shown("https://a.example/x?key=1"), "https://a.example/...");
        assert_eq!(shown("https://a.example/x"), "https://a.example/x");
    }
}
