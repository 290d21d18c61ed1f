//! Finds what is wrong with one container: its image, its configuration, a crash or a probe.

use jiff::SignedDuration;
use serde_json::Value;

use super::event::{Event, Events, time};
use super::{Finding, LogSource, Persistence, wording};
use crate::health::object::{Condition, Field, first_text};
use crate::pod::keeps_running;

/// The kubelet restarts a container after about 0, 10, 30 and 70 s. The third restart is the last
/// whose failure is known within a minute.
const RESTARTS_OF_A_LOOP: i64 = 3;

/// A container that lives this long before each crash uses up that minute one restart sooner.
const SLOW_CRASH: SignedDuration = SignedDuration::from_secs(5);

/// The kubelet may report a crash and the restart together, a moment after both.
const REPORTING_LAG: SignedDuration = SignedDuration::from_secs(5);

/// Pulls back off as restarts do, so the third fails after about 40 s.
const PULLS_OF_A_LOOP: i64 = 3;

pub(super) struct Container<'a> {
    pod: &'a Value,
    status: &'a Value,
    is_init: bool,
}

impl<'a> Container<'a> {
    pub fn all(pod: &'a Value) -> impl Iterator<Item = Self> {
        [
            ("initContainerStatuses", true),
            ("containerStatuses", false),
        ]
        .into_iter()
        .flat_map(move |(key, is_init)| {
            pod["status"][key].items().iter().map(move |status| Self {
                pod,
                status,
                is_init,
            })
        })
    }

    pub fn has_not_begun(&self) -> bool {
        matches!(
            self.waiting()["reason"].text(),
            "ContainerCreating" | "PodInitializing"
        )
    }

    pub fn findings(&self, events: &Events) -> Vec<Finding> {
        if self.status["ready"].is_true() {
            return Vec::new();
        }
        if let Some(obstacle) = self.obstacle(events) {
            return vec![obstacle];
        }
        let probes =
            ["Startup", "Liveness", "Readiness"].map(|probe| self.failing_probe(probe, events));
        self.crash()
            .into_iter()
            .chain(probes.into_iter().flatten())
            .collect()
    }

    /// What keeps it from being started at all.
    fn obstacle(&self, events: &Events) -> Option<Finding> {
        let message = self.waiting()["message"].text();
        let image = first_text([self.spec()["image"].text(), self.status["image"].text()]);
        let cannot_pull = || Finding::new(format!("cannot pull image {image}"));

        Some(match self.waiting()["reason"].text() {
            "InvalidImageName" => cannot_pull()
                .because("the name is invalid")
                .lasting(Persistence::Permanent),
            "ErrImageNeverPull" => cannot_pull()
                .because("it is not on the node, and `imagePullPolicy` is Never")
                .lasting(Persistence::Permanent),
            "ErrImagePull"
            | "ImagePullBackOff"
            | "ImageInspectError"
            | "RegistryUnavailable"
            | "SignatureValidationFailed" => {
                // The pod counts no attempts, and may forget the error while it backs off.
                let is_failure = |event: Event| {
                    event.container() == self.name()
                        && event.message().starts_with("Failed to pull image")
                        && event.message().contains(image)
                };
                let attempts: i64 = events
                    .about(self.pod)
                    .filter(|&it| is_failure(it))
                    .map(Event::occurrences)
                    .sum();
                let error = events
                    .latest(self.pod, is_failure)
                    .map_or(message, Event::message);
                cannot_pull()
                    .because(wording::pull(error, image))
                    .lasting(repeated_if(attempts >= PULLS_OF_A_LOOP))
            }
            "CreateContainerConfigError" | "CreateContainerError" => Finding::new(format!(
                "{} cannot start: {}",
                self.title(),
                wording::general(message, self.pod)
            )),
            "RunContainerError" if self.last_exit().is_none() => self.cannot_start(message),
            _ => return None,
        })
    }

    /// Reads the same from a crash until the container is ready, whichever state it is in.
    fn crash(&self) -> Option<Finding> {
        let exit = self.last_exit()?;
        let code = exit["exitCode"].count();
        if (code == 0 && !self.must_keep_running()) || self.was_ready_in_this_run() {
            return None;
        }

        let title = self.title();
        let finding = match exit["reason"].text() {
            "OOMKilled" => Finding::new(
                match self.spec()["resources"]["limits"]["memory"].as_str() {
                    Some(limit) => {
                        format!("{title} ran out of memory (OOMKilled at its limit of {limit})")
                    }
                    None => format!("{title} ran out of memory (OOMKilled)"),
                },
            ),
            "StartError" | "ContainerCannotRun" => self.cannot_start(exit["message"].text()),
            _ if code == 0 => Finding::new(format!(
                "{title} ended with exit code 0, but must keep running"
            )),
            _ => Finding::new(format!("{title} crashed with exit code {code}")),
        };

        let restarts = self.status["restartCount"].count();
        // A container that could not be started is given the Unix epoch as its start.
        let started = time(&exit["startedAt"]).filter(|started| started.as_second() > 0);
        let is_slow = started
            .zip(time(&exit["finishedAt"]))
            .is_some_and(|(start, end)| end.duration_since(start) >= SLOW_CRASH);
        // While it runs, this may be the attempt that works.
        let is_looping = !self.is_running() && restarts >= RESTARTS_OF_A_LOOP - i64::from(is_slow);

        Some(Finding {
            logs: Some(self.logs(self.status["state"]["terminated"].is_null())),
            ..finding.lasting(repeated_if(is_looping))
        })
    }

    fn failing_probe(&self, probe: &str, events: &Events) -> Option<Finding> {
        let this_run = self.status["state"].get("running");
        // The other two probes kill, so they also explain the run that has just ended.
        let run = match probe {
            "Readiness" => this_run,
            "Startup" if self.status["started"].is_true() => None,
            _ if self.was_ready_in_this_run() => this_run,
            _ => self.last_exit().or(this_run),
        }?;
        let event = events.latest(self.pod, |event| {
            event.reason() == "Unhealthy"
                && event.container() == self.name()
                && event.message().starts_with(probe)
                && !event.is_before(&run["startedAt"])
        })?;

        let probe = probe.to_lowercase();
        let check = wording::probe_check(&self.spec()[format!("{probe}Probe")]);
        let summary = format!("{} fails its {probe} probe{check}", self.title());
        Some(Finding::new(summary).because(wording::probe_result(event.message(), self.pod)))
    }

    fn cannot_start(&self, error: &str) -> Finding {
        Finding::new(format!("{} cannot start", self.title()))
            .because(wording::innermost(error, self.pod))
    }

    fn logs(&self, previous: bool) -> LogSource {
        LogSource {
            pod: self.pod["metadata"]["name"].text().to_owned(),
            container: self.name().to_owned(),
            previous,
            restarts: self.status["restartCount"].count(),
        }
    }

    /// If so, it got over its last crash, which may be weeks old.
    fn was_ready_in_this_run(&self) -> bool {
        let started = time(&self.status["state"]["running"]["startedAt"]);
        let unready_since = Condition::find(&self.pod["status"], "Ready")
            .and_then(|it| time(&it.0["lastTransitionTime"]));
        started
            .zip(unready_since)
            .is_some_and(|(started, since)| since.duration_since(started) > REPORTING_LAG)
    }

    fn must_keep_running(&self) -> bool {
        if self.is_init {
            self.spec()["restartPolicy"] == "Always"
        } else {
            keeps_running(&self.pod["spec"])
        }
    }

    fn last_exit(&self) -> Option<&'a Value> {
        self.status["state"]
            .get("terminated")
            .or(self.status["lastState"].get("terminated"))
    }

    fn is_running(&self) -> bool {
        !self.status["state"]["running"].is_null()
    }

    fn waiting(&self) -> &'a Value {
        &self.status["state"]["waiting"]
    }

    fn name(&self) -> &'a str {
        self.status["name"].text()
    }

    fn title(&self) -> String {
        format!(
            "{}container {}",
            if self.is_init { "init " } else { "" },
            self.name()
        )
    }

    fn spec(&self) -> &'a Value {
        let key = if self.is_init {
            "initContainers"
        } else {
            "containers"
        };
        self.pod["spec"][key]
            .items()
            .iter()
            .find(|spec| spec["name"] == self.name())
            .unwrap_or(&Value::Null)
    }
}

fn repeated_if(is_looping: bool) -> Persistence {
    if is_looping {
        Persistence::Repeated
    } else {
        Persistence::Passing
    }
}
