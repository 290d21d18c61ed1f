//! One run of the program: who runs it, where it reports, and whether it has been told to stop.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use regatta_core::plan::Address;
use regatta_core::{Error, Result};
use regatta_engine::CancellationToken;
use regatta_fleet::Caller;
use serde_json::Value;

use crate::arguments::{self, Output};
use crate::progress::Progress;
use crate::{json, terminal};

pub struct Invocation {
    pub output: Output,
    pub cancel: CancellationToken,
    pub progress: Arc<Progress>,
    /// As far as it is known, for the JSON of a failure.
    address: Mutex<Option<Address>>,
    /// For a command whose JSON is not about releases: its document, with nothing in it.
    blank: OnceLock<Value>,
    input_is_source: OnceLock<()>,
}

impl Invocation {
    pub fn new(output: Output) -> Self {
        Self {
            output,
            cancel: CancellationToken::new(),
            progress: Arc::new(Progress::new(output)),
            address: Mutex::default(),
            blank: OnceLock::new(),
            input_is_source: OnceLock::new(),
        }
    }

    pub fn caller(&self) -> Caller {
        let user = ["USER", "LOGNAME"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok());
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        Caller {
            actor: user.map_or(host.clone(), |user| format!("{user}@{host}")),
            listener: self.progress.clone(),
            cancel: self.cancel.clone(),
        }
    }

    pub fn address(&self) -> Option<Address> {
        self.address.lock().ok()?.clone()
    }

    pub fn remember(&self, address: Address) {
        if let Ok(mut known) = self.address.lock() {
            *known = Some(address);
        }
    }

    /// A failure is printed as `blank`, with `errors`.
    pub fn fail_as(&self, blank: Value) {
        self.blank.get_or_init(|| blank);
    }

    pub fn failure(&self, error: &Error) -> Value {
        let Some(mut document) = self.blank.get().cloned() else {
            return json::failure(self.address(), error);
        };
        document["errors"] = serde_json::json!(error.problems());
        document
    }

    pub fn note_input_is_source(&self) {
        self.input_is_source.get_or_init(|| ());
    }

    pub fn has_person(&self) -> bool {
        terminal::has_person(self.input_is_source.get().is_some())
    }

    /// For work that writes nothing, and so can be dropped at any point.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let finished = self.cancel.run_until_cancelled(Box::pin(work)).await;
        finished.unwrap_or_else(|| Err(Error::new("interrupted; nothing was changed")))
    }

    /// Fails unless a person says yes.
    pub async fn confirm(&self, question: &str) -> Result<()> {
        if !self.has_person() {
            return Err(Error::usage(
                "there is no terminal to ask for confirmation, so nothing was changed",
            )
            .hint("pass --yes to make these changes"));
        }
        let answer = terminal::ask(&format!("\n{question}? [y/N] ")).await?;
        match answer.to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::new("not confirmed; nothing was changed")),
        }
    }

    /// A name is never guessed from a folder: two projects would prune each other's objects.
    pub async fn app(&self, release: &arguments::Release) -> Result<String> {
        let name = match &release.app[..] {
            [name] => name.clone(),
            [] if self.has_person() => {
                terminal::ask("Name of the app (pass --app to skip this): ").await?
            }
            [] => {
                return Err(Error::usage("the app has no name")
                    .hint("pass --app NAME, the same one on every run"));
            }
            _ => {
                return Err(Error::usage("without a regatta.yaml there is one app")
                    .hint("pass --app once, or write the file with `regatta init`"));
            }
        };
        arguments::app_name(&name).map_err(|hint| {
            Error::usage(format!("`{name}` cannot be the name of an app")).hint(hint)
        })
    }
}

pub fn here_unless(path: Option<PathBuf>) -> PathBuf {
    path.unwrap_or_else(|| ".".into())
}
