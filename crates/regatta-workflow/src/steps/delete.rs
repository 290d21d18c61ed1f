//! `delete`: removes one object by its name, or several by their labels.

use async_trait::async_trait;
use regatta_core::driver::Finish;
use regatta_core::error::Category;
use regatta_core::objects::{Deletion, Pick, Writer};
use regatta_core::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::naming::{Labels, Sort};
use super::{Check, Context, Kind, Stop};

/// Deletes objects. It has one of `name` and `labels`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Delete {
    #[serde(flatten)]
    sort: Sort,
    /// The name of one object.
    name: Option<String>,
    /// A map of labels, or a selector.
    labels: Option<Labels>,
    /// Whether the step ends only once they are gone. Default: true.
    wait: Option<bool>,
    /// Let `labels` match namespaces, definitions, claims, volumes, and what is marked to be kept.
    #[serde(default, rename = "deleteKept")]
    even_kept: bool,
    /// Delete even what belongs to a release.
    #[serde(default)]
    change_releases: bool,
}

#[async_trait(?Send)]
impl Kind for Delete {
    fn check(&self, check: &Check<'_>) -> Result<()> {
        match (&self.name, &self.labels) {
            (None, Some(labels)) => (labels.check()).map_err(|it| it.at(&check.place("labels"))),
            _ => self.pick(Category::Failed).map(drop),
        }
    }

    fn preview(&self) -> String {
        match &self.name {
            Some(name) => format!("delete {}", self.sort.named(name)),
            None => format!("delete {}", self.sort.several(self.labels.as_ref())),
        }
    }

    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop> {
        Ok(self.delete(context).await?)
    }

    async fn dry_run(&self, context: &Context<'_>) -> Result<Option<Value>> {
        let is_early = context.writer().mode.is_early();
        if is_early && !context.objects().await?.serves(&self.sort.scope()) {
            context.progress(&format!(
                "not checked: there is no kind {} yet",
                self.sort.kind
            ));
            return Ok(None);
        }
        let deleted = self.delete(context).await?;
        Ok((!is_early).then_some(deleted))
    }
}

impl Delete {
    async fn delete(&self, context: &Context<'_>) -> Result<Value> {
        let deletion = Deletion {
            scope: self.sort.scope(),
            pick: self.pick(Category::Unset)?,
            finish: match self.wait {
                Some(false) => Finish::Accepted,
                _ => Finish::Gone,
            },
        };
        let writer = Writer {
            change_releases: self.change_releases,
            ..context.writer()
        };
        let effects = context.objects().await?.delete(&deletion, &writer).await?;
        if effects.is_empty() {
            context.progress("nothing to delete");
        }
        let shown = effects.into_iter().inspect(|effect| context.show(effect));
        let mut objects = shown.map(|effect| effect.object);
        Ok(match deletion.pick {
            Pick::Named(_) => objects.next().unwrap_or_default(),
            Pick::Labelled { .. } => objects.collect(),
        })
    }

    /// `blank` is the category of the error if nothing is named: in a run, an input was empty.
    fn pick(&self, blank: Category) -> Result<Pick> {
        match (&self.name, &self.labels) {
            (Some(name), None) if !name.trim().is_empty() => Ok(Pick::Named(name.clone())),
            (None, Some(labels)) => Ok(Pick::Labelled {
                selector: labels.selector()?,
                precious: self.even_kept,
            }),
            (Some(_), Some(_)) => {
                Err(Error::new("`delete` has both `name` and `labels`").hint("keep one of them"))
            }
            _ => Err(Error::of(blank, "`delete` does not say which objects")
                .hint("give it a `name`, or `labels`; no step deletes all of a kind")),
        }
    }
}
