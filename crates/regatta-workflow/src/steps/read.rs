//! `read`: gives one object to later steps.

use async_trait::async_trait;
use regatta_core::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::naming::Named;
use super::{Context, Kind, Stop};

/// Reads one object.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Read {
    #[serde(flatten)]
    object: Named,
    /// If there is no such object, give null instead of failing.
    #[serde(default)]
    optional: bool,
}

#[async_trait(?Send)]
impl Kind for Read {
    fn preview(&self) -> String {
        format!("read {}", self.object)
    }

    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop> {
        Ok(self.read(context).await?)
    }

    async fn dry_run(&self, context: &Context<'_>) -> Result<Option<Value>> {
        // An earlier step may change it, or bring it.
        if context.writer().mode.is_early() {
            return Ok(None);
        }
        self.read(context).await.map(Some)
    }

    async fn recall(&self, context: &Context<'_>) -> Result<Option<Value>> {
        self.read(context).await.map(Some)
    }
}

impl Read {
    async fn read(&self, context: &Context<'_>) -> Result<Value> {
        match self.object.read(context).await? {
            Some(object) => Ok(object),
            None if self.optional => Ok(Value::Null),
            None => Err((self.object.absence()).hint("if that is fine, set `optional: true`")),
        }
    }
}
