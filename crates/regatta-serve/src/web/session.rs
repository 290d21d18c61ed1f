//! Signing in, so that the browser need not keep a token.
//!
//! A session has two halves. Scripts cannot read the cookie, but browsers send it to every port of
//! the host. So the API also wants a proof, which the page keeps in storage that only its own port
//! can read. Both are signed with the token and stored nowhere: they hold on every replica and
//! across restarts, and end when the token changes.

use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use cookie::{Cookie, SameSite};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Site;
use super::guard::{Visitor, text};
use super::keys::{Key, Keys, Signer};
use super::refusal::{Answer, Refusal};

const LIFETIME: SignedDuration = SignedDuration::from_hours(12);
const PROOF: &str = "regatta-proof";

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: String,
}

#[derive(Clone, Copy)]
struct Session<'a> {
    key: &'a Key,
    ends: Timestamp,
}

impl Session<'_> {
    fn signer(self, half: &str) -> Signer {
        let ends = self.ends.as_second();
        self.key.signer().over(format!("session {half} {ends}"))
    }

    fn cookie(self) -> Cookie<'static> {
        let value = format!("{}.{}", self.ends.as_second(), self.signer("cookie").hex());
        cookie(self.key, value)
    }
}

/// The name depends on the token, so that servers on two ports don't overwrite each other's.
fn cookie(key: &Key, value: String) -> Cookie<'static> {
    let name = format!("regatta-{:.8}", key.signer().over("cookie name").hex());
    Cookie::build((name, value))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .build()
}

/// Every cookie is tried, since another port can add one of the same name.
fn sessions<'a>(
    key: &'a Key,
    headers: &'a HeaderMap,
    now: Timestamp,
) -> impl Iterator<Item = Session<'a>> {
    let lines = headers.get_all(header::COOKIE).iter();
    let cookies =
        lines.flat_map(|line| Cookie::split_parse(String::from_utf8_lossy(line.as_ref())));
    cookies.flatten().filter_map(move |cookie| {
        let (ends, signature) = cookie.value().split_once('.')?;
        let ends = Timestamp::from_second(ends.parse().ok()?).ok()?;
        let session = Session { key, ends };
        (now < ends && session.signer("cookie").confirms(signature)).then_some(session)
    })
}

/// Enough for the page's empty frame, and for nothing else.
pub(super) fn has_cookie(keys: &Keys, headers: &HeaderMap) -> bool {
    let mut tokens = keys.tokens().into_iter();
    tokens.any(|(_, key)| sessions(key, headers, Timestamp::now()).next().is_some())
}

pub(super) fn visitor(keys: &Keys, headers: &HeaderMap, now: Timestamp) -> Option<Visitor> {
    let proof = text(headers, PROOF)?;
    keys.tokens().into_iter().find_map(|(role, key)| {
        let session = sessions(key, headers, now).find(|it| it.signer("proof").confirms(proof))?;
        let session_ends = Some(session.ends);
        Some(Visitor { role, session_ends })
    })
}

pub(super) async fn sign_in(
    State(site): State<Site>,
    headers: HeaderMap,
    body: Result<Json<SignIn>, JsonRejection>,
) -> Answer<impl IntoResponse> {
    let Some((role, key)) = site.keys.find(&body?.token) else {
        tracing::warn!("a sign-in with a wrong token was refused");
        let message = "that is not a token of this server";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, message));
    };
    let ends = Timestamp::now() + LIFETIME;
    let session = Session { key, ends };
    let mut cookie = session.cookie();
    // TLS ends at a proxy, so only the browser knows whether there is any.
    cookie.set_secure(text(&headers, header::ORIGIN).is_some_and(|it| it.starts_with("https:")));
    let body = json!({"role": role, "proof": session.signer("proof").hex()});
    Ok(([(header::SET_COOKIE, cookie.to_string())], Json(body)))
}

pub(super) async fn sign_out(State(site): State<Site>, headers: HeaderMap) -> impl IntoResponse {
    let tokens = site.keys.tokens().into_iter();
    let held = tokens.flat_map(|(_, key)| sessions(key, &headers, Timestamp::MIN).take(1));
    let removals: Vec<_> = held
        .map(|session| {
            let mut removal = cookie(session.key, String::new());
            removal.make_removal();
            (header::SET_COOKIE, removal.to_string())
        })
        .collect();
    let removals = axum::response::AppendHeaders(removals);
    (StatusCode::NO_CONTENT, removals)
}

pub(super) async fn access(Extension(visitor): Extension<Visitor>) -> Json<Value> {
    Json(json!({"role": visitor.role}))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(token: &str) -> Keys {
        let variable = |name: &str| Some(format!("{name}-{token}"));
        Keys::of("unused".as_ref(), variable).unwrap()
    }

    fn headers(cookies: &str, proof: &str) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(header::COOKIE, cookies.parse().unwrap());
        headers.insert(PROOF, proof.parse().unwrap());
        headers
    }

    #[test]
    fn a_session_has_its_tokens_role_until_it_ends_or_the_token_changes() {
        let (own, now) = (keys("one"), Timestamp::UNIX_EPOCH);
        let ends = now + LIFETIME;
        for (role, key) in own.tokens() {
            let session = Session { key, ends };
            let cookies = format!("other=1.2; {}", session.cookie().stripped());
            let sent = headers(&cookies, &session.signer("proof").hex());
            assert_eq!(visitor(&own, &sent, now).unwrap().role, role);
            assert_eq!(visitor(&own, &sent, ends), None);
            assert_eq!(visitor(&keys("two"), &sent, now), None);
        }
    }

    #[test]
    fn a_cookie_is_not_its_own_proof_and_cannot_be_extended() {
        let (own, now) = (keys("one"), Timestamp::UNIX_EPOCH);
        let (key, ends) = (own.tokens()[0].1, now + LIFETIME);
        let [cookie, proof] = ["cookie", "proof"].map(|it| Session { key, ends }.signer(it).hex());
        let ends = ends.as_second();
        for sent in [
            headers(&format!("it={ends}.{cookie}"), &cookie),
            headers(&format!("it={}.{cookie}", ends + 1), &proof),
        ] {
            assert_eq!(visitor(&own, &sent, now), None);
        }
    }
}
