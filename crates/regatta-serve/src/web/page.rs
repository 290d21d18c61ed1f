//! The page's files, which are part of the binary. None of them holds any data.

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

use super::{Site, guard, session};

const DOCUMENT: &str = include_str!("assets/index.html");

macro_rules! assets {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("assets/", $name)))),*]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "actions.js",
    "api.js",
    "base.css",
    "details.css",
    "differences.js",
    "dom.js",
    "feed.js",
    "fleet.css",
    "graph.js",
    "grid.js",
    "history.js",
    "icon.svg",
    "lookup.js",
    "main.js",
    "masthead.js",
    "overview.js",
    "panel.js",
    "redraw.js",
    "release.js",
    "route.js",
    "states.js",
    "waves.js",
    "words.js"
];

/// The document is the same either way, and its script shows the sign-in form if it has to. So a
/// link from another site, which comes without the cookie, still finds the session.
pub(super) async fn document(State(site): State<Site>, headers: HeaderMap) -> Response {
    if guard::bearer(&site.keys, &headers).is_some() || session::has_cookie(&site.keys, &headers) {
        return Html(DOCUMENT).into_response();
    }
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (StatusCode::UNAUTHORIZED, challenge, Html(DOCUMENT)).into_response()
}

pub(super) async fn asset(Path(name): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let found = ASSETS.iter().find(|(known, _)| *known == name);
    let (_, content) = found.ok_or(StatusCode::NOT_FOUND)?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, kind)], *content))
}
