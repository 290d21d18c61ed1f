//! The JSON API. It checks the form of a request, and leaves its meaning to the desk.

use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use regatta_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Site;
use super::guard::Visitor;
use super::refusal::{Answer, Refusal};
use crate::desk::{Action, Pick, Request};

/// In characters. Both are stored in the record of every release that is picked.
const LONGEST_NAME: usize = 64;
const LONGEST_REASON: usize = 500;

type Parameters<T> = Result<Query<T>, QueryRejection>;
/// It needs `Content-Type: application/json`, which no form on another site can send.
type Body = Result<Json<Map<String, Value>>, JsonRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OneRelease {
    app: String,
    target: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OneApp {
    app: String,
}

/// Off the thread that keeps the fleet in step, since a large board takes milliseconds.
pub(super) async fn to_json(value: impl Serialize + Send + 'static) -> Result<String> {
    let written = tokio::task::spawn_blocking(move || serde_json::to_string(&value)).await;
    let written = written.map_err(|error| Error::new(error.to_string()))?;
    written.map_err(|error| Error::new(format!("cannot write the answer: {error}")))
}

async fn reply<T: Serialize + Send + 'static>(value: T) -> Answer<impl IntoResponse> {
    let json = to_json(value).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json))
}

pub(super) async fn board(State(site): State<Site>) -> Answer<impl IntoResponse> {
    reply(site.board()).await
}

pub(super) async fn release(
    State(site): State<Site>,
    query: Parameters<OneRelease>,
) -> Answer<impl IntoResponse> {
    let OneRelease { app, target } = query?.0;
    let board = site.board();
    find("app", &app, board.apps.iter().map(|it| &it.name))?;
    find("target", &target, board.targets.iter().map(|it| &it.name))?;
    reply(site.desk.ask(Request::Release { app, target }).await?).await
}

pub(super) async fn history(
    State(site): State<Site>,
    query: Parameters<OneApp>,
) -> Answer<impl IntoResponse> {
    let OneApp { app } = query?.0;
    find("app", &app, site.board().apps.iter().map(|it| &it.name))?;
    reply(site.desk.ask(Request::History { app }).await?).await
}

pub(super) async fn rollback_preview(
    State(site): State<Site>,
    query: Parameters<Pick>,
) -> Answer<impl IntoResponse> {
    let pick = query?.0;
    check(Action::Rollback, &pick)?;
    reply(site.desk.ask(Request::RollbackPreview(pick)).await?).await
}

pub(super) async fn refresh(State(site): State<Site>, body: Body) -> Answer<impl IntoResponse> {
    drop(body?);
    reply(site.desk.ask(Request::Refresh).await?).await
}

pub(super) async fn act(
    State(site): State<Site>,
    Extension(visitor): Extension<Visitor>,
    action: Result<Path<Action>, PathRejection>,
    body: Body,
) -> Answer<impl IntoResponse> {
    let (Path(action), Json(mut body)) = (action?, body?);
    let by = author(body.remove("by").as_ref(), visitor)?;
    // A null that was meant to be a name must not widen the action to every app or target.
    if let Some((key, _)) = body.iter().find(|(_, value)| !value.is_string()) {
        return Err(Error::usage(format!("`{key}` must be a string")).into());
    }
    let pick = Pick::deserialize(body).map_err(|error| Error::usage(error.to_string()))?;
    check(action, &pick)?;
    reply(site.desk.ask(Request::Act { action, pick, by }).await?).await
}

fn find<'a>(what: &str, name: &str, mut known: impl Iterator<Item = &'a String>) -> Answer<()> {
    if known.any(|known| known == name) {
        return Ok(());
    }
    let message = format!("there is no {what} {name}");
    Err(Refusal::new(StatusCode::NOT_FOUND, message))
}

/// A token is shared, so the name is only what the visitor says it is.
fn author(name: Option<&Value>, visitor: Visitor) -> Result<String> {
    let way = match visitor.session_ends {
        Some(_) => "the web page",
        None => "the API",
    };
    match name.map_or(Some(""), Value::as_str).map(str::trim) {
        Some("") => Ok(way.to_owned()),
        Some(name) => one_line("by", name, LONGEST_NAME).map(|()| format!("{name} via {way}")),
        None => Err(Error::usage("`by` must be a string")),
    }
}

fn check(action: Action, pick: &Pick) -> Result<()> {
    let names = [&pick.app, &pick.target, &pick.wave, &pick.version];
    if names.into_iter().flatten().any(|it| it.trim().is_empty()) {
        return Err(Error::usage(
            "an app, target, wave or version cannot be empty",
        ));
    }
    match action {
        Action::Approve if pick.version.is_none() => {
            Err(Error::usage("an approval needs a `version`").hint("the board has each app's"))
        }
        Action::Rollback if pick.app.is_none() => Err(Error::usage("a rollback needs an `app`")),
        _ => one_line("reason", &pick.reason, LONGEST_REASON),
    }
}

fn one_line(key: &str, text: &str, longest: usize) -> Result<()> {
    if text.chars().count() > longest || text.contains(char::is_control) {
        let message = format!("`{key}` must be one line of at most {longest} characters");
        return Err(Error::usage(message));
    }
    Ok(())
}
