//! `approve`: holds the run until a person lets it go on.

use async_trait::async_trait;
use regatta_core::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Check, Context, Kind, Stop};

/// Holds the run until `regatta approve --run`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Approve {
    /// What the person is asked.
    message: Option<String>,
}

#[async_trait(?Send)]
impl Kind for Approve {
    fn check(&self, check: &Check<'_>) -> Result<()> {
        if check.is_in_wave {
            return Err(Error::new("`approve` cannot be a step of a wave")
                .hint("give the wave `approval: true`"));
        }
        Ok(())
    }

    fn runs_once(&self) -> bool {
        true
    }

    fn preview(&self) -> String {
        self.with_message("ask for an approval")
    }

    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop> {
        let approval = context.approval();
        let approval =
            approval.ok_or_else(|| Stop::Held(self.with_message("needs an approval")))?;
        context.progress(&format!("approved by {}", approval.by));
        Ok(json!({"by": approval.by, "at": approval.at}))
    }

    async fn recall(&self, context: &Context<'_>) -> Result<Option<Value>> {
        Ok(self.run(context).await.ok())
    }
}

impl Approve {
    fn with_message(&self, words: &str) -> String {
        match &self.message {
            Some(message) => format!("{words}: {message}"),
            None => words.to_owned(),
        }
    }
}
