//! Who may make a request, from which site, and what a browser may do with the answer.
//!
//! There is no list of host names. A page that points its own name at this server (DNS rebinding)
//! gains nothing, since no answer depends on where a request comes from, and the browser keeps the
//! session for the real name.

use axum::extract::{Request, State};
use axum::http::header::{self, AsHeaderName};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use jiff::Timestamp;

use super::keys::{Keys, Role};
use super::refusal::{Answer, Refusal};
use super::{Site, session};

/// Trusted Types make the browser refuse to turn any string into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const CONFINEMENT: [(&str, &str); 7] = [
    ("cache-control", "no-store"),
    ("content-security-policy", CONTENT_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// Whom a request was let in as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Visitor {
    pub role: Role,
    /// `None` if it came with a token.
    pub session_ends: Option<Timestamp>,
}

pub(super) fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn bearer(keys: &Keys, headers: &HeaderMap) -> Option<Visitor> {
    let (scheme, token) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    let (role, _) = keys.find(token)?;
    scheme.eq_ignore_ascii_case("bearer").then_some(Visitor {
        role,
        session_ends: None,
    })
}

pub(super) async fn admit(
    State(site): State<Site>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let headers = request.headers();
    let visitor = bearer(&site.keys, headers)
        .or_else(|| session::visitor(&site.keys, headers, Timestamp::now()))
        .ok_or_else(|| {
            Refusal::new(StatusCode::UNAUTHORIZED, "this needs a valid token")
                .hint("send it as `Authorization: Bearer TOKEN`, or sign in")
        })?;
    if visitor.role != Role::Operator && !request.method().is_safe() {
        let message = "the read-only token cannot change anything";
        return Err(Refusal::new(StatusCode::FORBIDDEN, message));
    }
    request.extensions_mut().insert(visitor);
    Ok(next.run(request).await)
}

pub(super) async fn refuse_other_sites(request: Request, next: Next) -> Answer<Response> {
    if is_from_another_origin(request.headers()) {
        let message = "requests from other sites are refused";
        return Err(Refusal::new(StatusCode::FORBIDDEN, message));
    }
    Ok(next.run(request).await)
}

/// Another port of the same host is `same-site`, and is refused too. Browsers send `Sec-Fetch-Site`
/// only over HTTPS and to loopback. Other clients send neither header.
fn is_from_another_origin(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    let host = text(headers, header::ORIGIN).and_then(|origin| Some(origin.split_once("://")?.1));
    let is_own = host.is_some() && host == text(headers, header::HOST);
    headers.contains_key(header::ORIGIN) && !is_own
}

pub(super) async fn confine(mut response: Response) -> Response {
    for (name, value) in CONFINEMENT {
        (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    }
    response
}
