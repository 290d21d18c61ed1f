//! Takes a Git host's word that there is a new commit. Nothing in the body is believed, or parsed.

use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use futures::TryStreamExt;

use super::Site;
use super::guard::text;
use super::keys::{Key, WEBHOOK_SECRET};
use super::refusal::{Answer, Refusal};
use crate::desk::Request;

/// GitHub sends no more. It is hashed as it comes, and never held.
const LONGEST_BODY: usize = 25 * 1024 * 1024;
/// Git hosts give up after 5 to 10 s.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub(super) async fn receive(
    State(site): State<Site>,
    headers: HeaderMap,
    body: Body,
) -> Answer<StatusCode> {
    let secret = site.keys.webhook.as_ref().ok_or_else(|| {
        Refusal::new(StatusCode::NOT_FOUND, "the webhook is off")
            .hint(format!("start the server with {WEBHOOK_SECRET}"))
    })?;
    if !is_genuine(secret, &headers, body).await? {
        tracing::warn!("a webhook without the right signature was refused");
        let message = "the signature is missing or wrong";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, message)
            .hint(format!("give the Git host the value of {WEBHOOK_SECRET}")));
    }
    // What comes of it is on the board, which the Git host has no right to see.
    let refresh = tokio::spawn(async move { site.desk.ask(Request::Refresh).await });
    _ = tokio::time::timeout(LONGEST_WAIT, refresh).await;
    Ok(StatusCode::ACCEPTED)
}

async fn is_genuine(secret: &Key, headers: &HeaderMap, body: Body) -> Answer<bool> {
    let mut chunks = body.into_data_stream();
    let (mut signer, mut length) = (secret.signer(), 0);
    let broken = |error: axum::Error| Refusal::new(StatusCode::BAD_REQUEST, error.to_string());
    while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
        length += chunk.len();
        if length > LONGEST_BODY {
            let message = "the body is over 25 MiB";
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        signer = signer.over(chunk);
    }
    Ok(match text(headers, "x-hub-signature-256") {
        Some(signature) => {
            (signature.strip_prefix("sha256=")).is_some_and(|it| signer.confirms(it))
        }
        None => (headers.get("x-gitlab-token")).is_some_and(|token| secret.is(token.as_bytes())),
    })
}
