//! `list`: gives the objects of one kind to later steps.

use async_trait::async_trait;
use regatta_core::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::naming::{Labels, Sort};
use super::{Check, Context, Kind, Stop};

/// Lists the objects of one kind.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct List {
    #[serde(flatten)]
    sort: Sort,
    /// A map of labels, or a selector. Default: every object.
    labels: Option<Labels>,
}

#[async_trait(?Send)]
impl Kind for List {
    fn check(&self, check: &Check<'_>) -> Result<()> {
        let checked = self.labels.as_ref().map_or(Ok(()), Labels::check);
        checked.map_err(|error| error.at(&check.place("labels")))
    }

    fn preview(&self) -> String {
        format!("list {}", self.sort.several(self.labels.as_ref()))
    }

    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop> {
        Ok(self.list(context).await?)
    }

    async fn dry_run(&self, context: &Context<'_>) -> Result<Option<Value>> {
        // An earlier step may add to the list, or bring its kind.
        if context.writer().mode.is_early() {
            return Ok(None);
        }
        self.list(context).await.map(Some)
    }

    async fn recall(&self, context: &Context<'_>) -> Result<Option<Value>> {
        self.list(context).await.map(Some)
    }
}

impl List {
    async fn list(&self, context: &Context<'_>) -> Result<Value> {
        let selector = self.labels.as_ref().map(Labels::selector).transpose()?;
        let (scope, selector) = (self.sort.scope(), selector.unwrap_or_default());
        let found = context.objects().await?.list(&scope, &selector).await?;
        context.progress(&format!("found {}", found.len()));
        Ok(found.into())
    }
}
