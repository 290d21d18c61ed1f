//! `check`: holds a Prometheus query to a bound, once or for a while.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use regatta_core::object::{entries, items, text};
use regatta_core::{Error, Result};
use regatta_source::project::Text;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::endpoint::{Endpoint, quote};
use super::{Check, Context, DEFAULT_TIMEOUT, Kind, Stop, is_computed, span};
use crate::web::{Method, Response};

const EVERY: Duration = Duration::from_secs(15);
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const PREVIEW_TIMEOUT: Duration = Duration::from_secs(3);

/// Fails unless every series of a Prometheus query is within `min` and `max`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Metric {
    #[serde(flatten)]
    endpoint: Endpoint,
    /// An instant query.
    query: String,
    /// The lowest value that passes.
    min: Option<Text>,
    /// The highest value that passes.
    max: Option<Text>,
    /// For how long it has to hold. After a wave, at least for the rest of the soak.
    #[serde(rename = "for")]
    span: Option<String>,
    /// The time between two queries. Default: `15s`.
    every: Option<String>,
    /// What an empty answer or a NaN means. Default: `fail`.
    no_data: Option<NoData>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum NoData {
    Fail,
    Pass,
}

struct Series {
    labels: Value,
    value: f64,
}

#[async_trait(?Send)]
impl Kind for Metric {
    fn check(&self, check: &Check<'_>) -> Result<()> {
        let mut flaws = Vec::from_iter(self.endpoint.check(check).err());
        for (key, written) in [("for", &self.span), ("every", &self.every)] {
            let known = written.as_deref().filter(|it| !is_computed(it));
            let flaw = known.and_then(|it| span(key, it).err());
            flaws.extend(flaw.map(|error| error.at(&check.place(key))));
        }
        if !(self.min.iter().chain(&self.max)).any(|Text(it)| is_computed(it)) {
            flaws.extend(self.bounds().err());
        }
        Error::all(flaws)
    }

    fn needs_target(&self) -> bool {
        false
    }

    fn timeout(&self, context: &Context<'_>) -> Option<Duration> {
        Some(self.length(context).unwrap_or_default() + DEFAULT_TIMEOUT)
    }

    fn preview(&self) -> String {
        let min = self.min.iter().map(|Text(min)| format!("at least {min}"));
        let max = self.max.iter().map(|Text(max)| format!("at most {max}"));
        let bounds = min.chain(max).collect::<Vec<_>>().join(" and ");
        let query = self.query.split_whitespace().collect::<Vec<_>>().join(" ");
        match &self.span {
            Some(span) => format!("check that {query} is {bounds} for {span}"),
            None => format!("check that {query} is {bounds}"),
        }
    }

    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop> {
        let every = (self.every.as_deref()).map_or(Ok(EVERY), |it| span("every", it))?;
        let end = Instant::now() + self.length(context)?;
        loop {
            let asked = Instant::now();
            let response = self.ask(QUERY_TIMEOUT, context).await?;
            let found = read(&response, context)?;
            self.judge(&found, context)?;
            if asked >= end {
                let all = found
                    .iter()
                    .map(|it| json!({"labels": it.labels, "value": it.value}));
                let only = found.first().filter(|_| found.len() == 1);
                return Ok(
                    json!({"value": only.map(|it| it.value), "series": all.collect::<Value>()}),
                );
            }
            sleep_until(end.min(asked + every)).await;
        }
    }

    /// Only a query that cannot be parsed fails here. All else may be different by its turn.
    async fn dry_run(&self, context: &Context<'_>) -> Result<Option<Value>> {
        self.bounds()?;
        match self.ask(PREVIEW_TIMEOUT, context).await {
            Ok(response) => match read(&response, context) {
                Ok(found) => context.progress(&format!("now {}", summary(&found))),
                Err(error) if response.json()["errorType"] == "bad_data" => return Err(error),
                Err(error) => context.progress(&format!("not checked: {}", error.summary())),
            },
            Err(error) => context.progress(&format!("not checked: {}", error.summary())),
        }
        Ok(None)
    }
}

impl Metric {
    fn length(&self, context: &Context<'_>) -> Result<Duration> {
        let own = self.span.as_deref().map(|it| span("for", it)).transpose()?;
        Ok(own.max(context.soak_left()).unwrap_or_default())
    }

    fn bounds(&self) -> Result<(f64, f64)> {
        let number = |key, given: &Option<Text>, default: f64| match given {
            None => Ok(default),
            Some(Text(text)) => {
                (text.parse().ok().filter(|it: &f64| it.is_finite())).ok_or_else(|| {
                    Error::new(format!("`{key}` cannot be `{text}`"))
                        .hint("write a number, such as 0.01")
                })
            }
        };
        let min = number("min", &self.min, f64::NEG_INFINITY)?;
        let max = number("max", &self.max, f64::INFINITY)?;
        if self.min.is_none() && self.max.is_none() {
            Err(Error::new("`check` has no bound").hint("give it `min`, `max` or both"))
        } else if min > max {
            Err(Error::new("`min` is above `max`").hint("swap them"))
        } else {
            Ok((min, max))
        }
    }

    async fn ask(&self, timeout: Duration, context: &Context<'_>) -> Result<Response> {
        let request = self.endpoint.request(Method::GET, context)?;
        let request = request.below(&["api", "v1", "query"], &[("query", &self.query)]);
        let sent = request.timeout(timeout).send().await;
        sent.map_err(|error| error.context(format!("Prometheus at {}", self.endpoint.shown())))
    }

    fn judge(&self, found: &[Series], context: &Context<'_>) -> Result<()> {
        let (min, max) = self.bounds()?;
        let gap = match found.iter().find(|series| series.value.is_nan()) {
            None if found.is_empty() => Some("the query gives no data".to_owned()),
            not_a_number => not_a_number.map(ToString::to_string),
        };
        let breach = |series: &Series| match series.value {
            value if value < min => Some(Error::new(format!("{series}, below the minimum {min}"))),
            value if value > max => Some(Error::new(format!("{series}, above the maximum {max}"))),
            _ => None,
        };
        Error::all(found.iter().filter_map(breach).take(5))?;
        if let Some(gap) = gap.filter(|_| self.no_data != Some(NoData::Pass)) {
            let hint = "check the query; if no data is good news, set `noData: pass`";
            return Err(Error::new(gap).hint(hint));
        }
        context.progress(&summary(found));
        Ok(())
    }
}

fn read(response: &Response, context: &Context<'_>) -> Result<Vec<Series>> {
    let answer = response.json();
    if answer["status"] == "error" {
        let reason = text(&answer["error"]);
        return Err(Error::new(format!(
            "Prometheus refuses the query: {reason}"
        )));
    }
    if answer["status"] != "success" || !response.status.is_success() {
        let quote = quote(response, context);
        return Err(Error::new(format!("the server answered {quote}"))
            .hint("`url` is Prometheus' own, without /api/v1; it may need `bearer` or `headers`"));
    }
    let series = |labels: &Value, sample: &Value| {
        Some(Series {
            labels: labels.clone(),
            value: text(&sample[1]).parse().ok()?,
        })
    };
    let result = &answer["data"]["result"];
    let found = match text(&answer["data"]["resultType"]) {
        "scalar" => series(&json!({}), result).map(|only| vec![only]),
        "vector" => (items(result).iter())
            .map(|it| series(&it["metric"], &it["value"]))
            .collect(),
        _ => None,
    };
    found.ok_or_else(|| {
        Error::new("the query does not give one number for each series")
            .hint("reduce a range or a histogram, as with rate() or histogram_quantile()")
    })
}

fn summary(found: &[Series]) -> String {
    let values = || found.iter().map(|series| series.value);
    match (found, values().reduce(f64::min), values().reduce(f64::max)) {
        ([only], ..) => only.to_string(),
        (_, Some(min), Some(max)) => format!("{} series, from {min} to {max}", found.len()),
        _ => "no data".to_owned(),
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = entries(&self.labels).filter(|(key, _)| *key != "__name__");
        let labels: Vec<_> = labels.map(|(key, it)| format!("{key}={it}")).collect();
        match (text(&self.labels["__name__"]), labels.join(", ").as_str()) {
            ("", "") => write!(f, "the value is {}", self.value),
            (name, "") => write!(f, "{name} is {}", self.value),
            (name, labels) => write!(f, "{name}{{{labels}}} is {}", self.value),
        }
    }
}
