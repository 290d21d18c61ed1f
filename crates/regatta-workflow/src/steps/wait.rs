//! `wait`: lets later steps start once an object is in some state, or at some time.

use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use jiff::Timestamp;
use regatta_core::health::{Health, Outlook};
use regatta_core::objects::Objects;
use regatta_core::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::condition::{Truth, truth};
use super::naming::{Named, Sort};
use super::{Check, Context, DEFAULT_TIMEOUT, Kind, Stop, is_computed, span};

const OBJECT: &str = "object";

/// Waits for an object, with one of `until`, `healthy` and `gone`, or for a time, with `for` or
/// `at`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Wait {
    /// Of the object.
    api_version: Option<String>,
    /// Of the object.
    kind: Option<String>,
    /// Default: that of the target's context.
    namespace: Option<String>,
    /// Of the object.
    name: Option<String>,
    /// A CEL condition on `object`. A missing object or field means not yet.
    until: Option<String>,
    /// Until it is healthy. It fails as soon as the object has failed for good.
    #[serde(default)]
    healthy: bool,
    /// Until it does not exist.
    #[serde(default)]
    gone: bool,
    /// A CEL condition on `object` that ends the wait as a failure.
    fail_if: Option<String>,
    /// A length of time, such as `90s`.
    #[serde(rename = "for")]
    span: Option<String>,
    /// An instant, such as `2030-01-31T02:00:00Z`.
    at: Option<String>,
}

enum Goal<'a> {
    Object(Named, State<'a>),
    Span(&'a str),
    Instant(&'a str),
}

#[derive(Clone, Copy)]
enum State<'a> {
    Holds(&'a str),
    Healthy,
    Gone,
}

#[async_trait(?Send)]
impl Kind for Wait {
    fn conditions() -> &'static [(&'static str, &'static [&'static str])] {
        &[("until", &[OBJECT]), ("failIf", &[OBJECT])]
    }

    fn check(&self, check: &Check<'_>) -> Result<()> {
        let (key, checked) = match self.goal()? {
            Goal::Span(text) if !is_computed(text) => ("for", span("for", text).map(drop)),
            Goal::Instant(text) if !is_computed(text) => ("at", instant(text).map(drop)),
            _ => return Ok(()),
        };
        checked.map_err(|error| error.at(&check.place(key)))
    }

    fn needs_target(&self) -> bool {
        self.kind.is_some()
    }

    fn timeout(&self, _context: &Context<'_>) -> Option<Duration> {
        self.needs_target().then_some(DEFAULT_TIMEOUT)
    }

    fn preview(&self) -> String {
        match self.goal() {
            Ok(Goal::Object(object, State::Holds(until))) => {
                let words: Vec<_> = until.split_whitespace().collect();
                format!("wait for {object} until {}", words.join(" "))
            }
            Ok(Goal::Object(object, State::Healthy)) => format!("wait until {object} is healthy"),
            Ok(Goal::Object(object, State::Gone)) => format!("wait until {object} is gone"),
            Ok(Goal::Span(text)) => format!("wait for {text}"),
            Ok(Goal::Instant(text)) => format!("wait until {text}"),
            Err(_) => "wait".to_owned(),
        }
    }

    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop> {
        let end = match self.goal()? {
            Goal::Object(object, state) => return Ok(self.watch(&object, state, context).await?),
            Goal::Span(text) => end_of(span("for", text)?, context).await,
            Goal::Instant(text) => instant(text)?,
        };
        // In slices, because the clock of a sleep stands still while the machine is suspended.
        while let Ok(left) = Duration::try_from(end.duration_since(Timestamp::now())) {
            tokio::time::sleep(left.min(Duration::from_secs(10))).await;
        }
        Ok(Value::Null)
    }

    async fn recall(&self, context: &Context<'_>) -> Result<Option<Value>> {
        match self.goal()? {
            Goal::Object(object, State::Holds(_) | State::Healthy) => object.read(context).await,
            _ => Ok(Some(Value::Null)),
        }
    }
}

impl Wait {
    fn goal(&self) -> Result<Goal<'_>> {
        let states = [
            self.until.as_deref().map(State::Holds),
            self.healthy.then_some(State::Healthy),
            self.gone.then_some(State::Gone),
        ];
        let states: Vec<_> = states.into_iter().flatten().collect();
        let of_object = [&self.api_version, &self.kind, &self.namespace, &self.name];
        let names_object = self.fail_if.is_some() || of_object.iter().any(|key| key.is_some());
        match (&states[..], &self.span, &self.at) {
            (&[state], None, None) => Ok(Goal::Object(self.object()?, state)),
            ([], Some(span), None) if !names_object => Ok(Goal::Span(span)),
            ([], None, Some(at)) if !names_object => Ok(Goal::Instant(at)),
            _ => Err(Error::new("`wait` needs exactly one thing to wait for").hint(
                "name an object with one of `until`, `healthy` and `gone`, or give only `for` or `at`",
            )),
        }
    }

    fn object(&self) -> Result<Named> {
        let (Some(api_version), Some(kind), Some(name)) =
            (&self.api_version, &self.kind, &self.name)
        else {
            return Err(Error::new("`wait` does not say which object")
                .hint("give it `apiVersion`, `kind` and `name`"));
        };
        let sort = Sort {
            api_version: api_version.clone(),
            kind: kind.clone(),
            namespace: self.namespace.clone(),
        };
        Ok(sort.named(name))
    }

    async fn watch(&self, named: &Named, state: State<'_>, context: &Context<'_>) -> Result<Value> {
        let (objects, reference) = (context.objects().await?, named.reference());
        let mut seen = objects.follow(&reference);
        while let Some(found) = seen.try_next().await? {
            let obstacle = match (&found, state) {
                (None, State::Gone) => None,
                (None, _) => Some("it does not exist".to_owned()),
                (Some(object), _) => (self.obstacle(object, state, objects, context))
                    .map_err(|error| error.context(named))?,
            };
            match obstacle {
                Some(obstacle) => context.progress(&format!("{named}: {obstacle}")),
                None => return Ok(found.unwrap_or_default()),
            }
        }
        Err(Error::new(format!("the watch on {named} has ended")))
    }

    /// Why the wait goes on, if it does.
    fn obstacle(
        &self,
        object: &Value,
        state: State<'_>,
        objects: &dyn Objects,
        context: &Context<'_>,
    ) -> Result<Option<String>> {
        context.hide_secrets_in(object);
        let ask = |key, source| truth(context, key, source, (OBJECT, object));
        if let Some(source) = &self.fail_if
            && matches!(ask("failIf", source)?, Truth::Holds)
        {
            return Err(Error::new(format!("`failIf` holds: {}", source.trim())));
        }
        Ok(match state {
            State::Gone => Some("it still exists".to_owned()),
            State::Holds(source) => match ask("until", source)? {
                Truth::Holds => None,
                Truth::Fails => Some("the condition does not hold".to_owned()),
                Truth::Lacks(error) => error.problems().first().map(|it| it.message.clone()),
            },
            State::Healthy => {
                let verdict = objects.judge(object);
                let standing = match verdict.reason.as_str() {
                    "" => verdict.health.to_string(),
                    reason => format!("{}: {reason}", verdict.health),
                };
                match (verdict.health, verdict.outlook) {
                    (Health::Healthy, Outlook::Done) => None,
                    (_, Outlook::Hopeless) => return Err(Error::new(standing)),
                    (_, Outlook::Held(action)) => Some(format!("{standing}; {action}")),
                    _ => Some(standing),
                }
            }
        })
    }
}

/// A resumed run waits for the rest only.
async fn end_of(span: Duration, context: &Context<'_>) -> Timestamp {
    let begun = context.remembered().unwrap_or_default();
    if begun["occasion"] == context.occasion()
        && let Ok(end) = Timestamp::deserialize(&begun["end"])
    {
        return end;
    }
    let end = Timestamp::now()
        .saturating_add(span)
        .unwrap_or(Timestamp::MAX);
    let begun = json!({"occasion": context.occasion(), "end": end});
    context.remember(begun).await;
    end
}

fn instant(text: &str) -> Result<Timestamp> {
    text.parse().map_err(|_| {
        Error::new(format!("`at` cannot be `{text}`"))
            .hint("write a date, a time and its offset, such as 2030-01-31T02:00:00+01:00")
    })
}
