//! `patch`: changes a part of an object that exists.

use async_trait::async_trait;
use regatta_core::error::Category;
use regatta_core::mask::Secret;
use regatta_core::object::{entries, items, text};
use regatta_core::objects::{self, Effect, Writer};
use regatta_core::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::naming::Named;
use super::{Check, Context, Kind, Stop, is_computed};

const OPERATIONS: [&str; 6] = ["add", "remove", "replace", "move", "copy", "test"];

/// Changes a part of one object. It has one of `merge`, `strategic` and `json`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Patch {
    #[serde(flatten)]
    object: Named,
    /// Fields to set. A list is replaced whole, and null removes a field.
    merge: Option<Value>,
    /// The same, with list items matched by their keys. For Kubernetes' own kinds.
    strategic: Option<Value>,
    /// The operations of a JSON patch.
    json: Option<Value>,
    /// Patch it even if it belongs to a release.
    #[serde(default)]
    change_releases: bool,
}

#[async_trait(?Send)]
impl Kind for Patch {
    fn check(&self, check: &Check<'_>) -> Result<()> {
        let (key, body) = self.written()?;
        let parts = items(body).iter().flat_map(|it| [it, &it["op"]]);
        if parts.chain([body]).any(|part| is_computed(text(part))) {
            return Ok(());
        }
        let checked = self.patch(String::new()).map(drop);
        checked.map_err(|error| error.at(&check.place(key)))
    }

    fn preview(&self) -> String {
        format!("patch {}", self.object)
    }

    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop> {
        let effect = self.send(context).await?;
        Ok(effect.ok_or_else(|| self.absence())?.object)
    }

    async fn dry_run(&self, context: &Context<'_>) -> Result<Option<Value>> {
        let is_early = context.writer().mode.is_early();
        if is_early && !matches!(self.object.read(context).await, Ok(Some(_))) {
            context.progress(&format!("not checked: there is no {} yet", self.object));
            return Ok(None);
        }
        let effect = match self.send(context).await {
            // Its operations may be written for what an earlier step makes of the object.
            Err(error) if is_early && error.is(Category::Stale) => {
                context.progress(&format!("not checked: for now, {}", error.summary()));
                return Ok(None);
            }
            sent => sent?.ok_or_else(|| self.absence())?,
        };
        Ok(effect.changes_nothing().then_some(effect.object))
    }

    async fn recall(&self, context: &Context<'_>) -> Result<Option<Value>> {
        self.object.read(context).await
    }
}

impl Patch {
    async fn send(&self, context: &Context<'_>) -> Result<Option<Effect>> {
        let patch = self.patch(context.occasion())?;
        if self.object.sort.kind == "Secret" {
            // The server's refusal may quote old values and new ones.
            self.object.read(context).await?;
            self.hide_new_values(context)?;
        }
        let writer = Writer {
            change_releases: self.change_releases,
            ..context.writer()
        };
        let reference = self.object.reference();
        let effect = (context.objects().await?.patch(&reference, &patch, &writer)).await?;
        Ok(effect.inspect(|effect| context.show(effect)))
    }

    fn written(&self) -> Result<(&'static str, &Value)> {
        match (&self.merge, &self.strategic, &self.json) {
            (Some(body), None, None) => Ok(("merge", body)),
            (None, Some(body), None) => Ok(("strategic", body)),
            (None, None, Some(body)) => Ok(("json", body)),
            _ => Err(
                Error::new("`patch` needs exactly one of `merge`, `strategic` and `json`")
                    .hint("`merge` is the one for setting fields"),
            ),
        }
    }

    fn patch(&self, occasion: String) -> Result<objects::Patch> {
        let is_operation =
            |item: &Value| OPERATIONS.contains(&text(&item["op"])) && item["path"].is_string();
        match self.written()? {
            ("json", Value::Array(all)) if all.iter().all(is_operation) => {
                Ok(objects::Patch::Json {
                    operations: all.clone(),
                    occasion,
                })
            }
            ("json", _) => Err(
                Error::new("`json` must be a list of operations").hint(format!(
                    "give each a `path`, and an `op` that is one of {}",
                    OPERATIONS.join(", ")
                )),
            ),
            ("merge", body @ Value::Object(_)) => Ok(objects::Patch::Merge(body.clone())),
            (_, body @ Value::Object(_)) => Ok(objects::Patch::Strategic(body.clone())),
            (key, _) => Err(Error::new(format!("`{key}` must be a map"))
                .hint("write the fields as they stand in the object")),
        }
    }

    fn hide_new_values(&self, context: &Context<'_>) -> Result<()> {
        let (_, body) = self.written()?;
        let in_data = |operation: &&Value| !text(&operation["path"]).starts_with("/metadata");
        let set = items(body).iter().filter(in_data).map(|it| &it["value"]);
        for part in set.chain([&body["data"], &body["stringData"]]) {
            for value in entries(part).map(|(_, value)| value).chain([part]) {
                context.hide(Secret::new(text(value)));
                let encoded = json!({"apiVersion": "v1", "kind": "Secret", "data": {"": value}});
                context.hide_secrets_in(&encoded);
            }
        }
        Ok(())
    }

    fn absence(&self) -> Error {
        self.object.absence().hint("`apply` creates an object")
    }
}
