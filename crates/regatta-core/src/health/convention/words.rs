//! Reads the tone of the words that operators put in a status: `ReconcileError`, `HEALTH_OK`,
//! `Waiting for pods`.

/// What a phrase says about the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tone {
    Good,
    /// Work is under way.
    Busy,
    /// Something good is not so, with no hint of whether it is coming: `NotReady`.
    Lacking,
    Paused,
    Bad,
}

const GOOD: &[&str] = &[
    "accepted",
    "active",
    "admitted",
    "applied",
    "approved",
    "attached",
    "available",
    "bound",
    "complete",
    "completed",
    "compliant",
    "configured",
    "connected",
    "created",
    "current",
    "deployed",
    "discoverable",
    "done",
    "enforced",
    "established",
    "exists",
    "finished",
    "green",
    "healthy",
    "initialized",
    "installed",
    "issued",
    "normal",
    "ok",
    "online",
    "operational",
    "pass",
    "passed",
    "passing",
    "programmed",
    "promoted",
    "provisioned",
    "published",
    "reachable",
    "ready",
    "reconciled",
    "registered",
    "resolved",
    "running",
    "satisfied",
    "serving",
    "stable",
    "started",
    "succeed",
    "succeeded",
    "success",
    "successful",
    "successfully",
    "synced",
    "synchronized",
    "updated",
    "uptodate",
    "valid",
    "validated",
    "verified",
];

const BUSY: &[&str] = &[
    "awaiting",
    "init",
    "inprogress",
    "new",
    "pending",
    "progress",
    "progressing",
    "queued",
    "requested",
    "restart",
    "retry",
    "scheduled",
    "submitted",
    "wait",
    "waiting",
    "yellow",
    "yet",
];

const LACKING: &[&str] = &[
    "inactive",
    "incomplete",
    "outofsync",
    "outdated",
    "unavailable",
    "unbound",
    "unready",
    "unknown",
];

const PAUSED: &[&str] = &[
    "halted",
    "hibernated",
    "hibernating",
    "hibernation",
    "pause",
    "paused",
    "stopped",
    "suspend",
    "suspended",
];

const BAD: &[&str] = &[
    "abort",
    "aborted",
    "backoff",
    "bad",
    "blocked",
    "broken",
    "canceled",
    "cancelled",
    "cannot",
    "conflict",
    "conflicted",
    "conflicts",
    "corrupted",
    "crash",
    "crashed",
    "critical",
    "degraded",
    "denied",
    "disconnected",
    "down",
    "duplicate",
    "err",
    "errored",
    "error",
    "errors",
    "exceeded",
    "exception",
    "exhausted",
    "expired",
    "fail",
    "failed",
    "failing",
    "failure",
    "failures",
    "fallback",
    "fatal",
    "fault",
    "faulted",
    "forbidden",
    "illegal",
    "incompatible",
    "insufficient",
    "invalid",
    "lost",
    "malformed",
    "misconfigured",
    "mismatch",
    "missing",
    "offline",
    "problem",
    "red",
    "refused",
    "rejected",
    "stalled",
    "stuck",
    "terminal",
    "timedout",
    "timeout",
    "unable",
    "unauthorized",
    "unhealthy",
    "unreachable",
    "unrecoverable",
    "unresolved",
    "unschedulable",
    "unsuccessful",
    "unsupported",
    "violation",
    "violations",
    "warn",
    "warning",
];

/// Words that are bad news after "not".
const EXPECTED: &[&str] = &[
    "accepted",
    "admitted",
    "allowed",
    "authorized",
    "compliant",
    "exist",
    "found",
    "permitted",
    "set",
    "supported",
    "valid",
];

/// Words in `-ing` that name a thing or a steady state, and not work under way.
const STEADY: &[&str] = &[
    "alerting",
    "archiving",
    "autoscaling",
    "billing",
    "binding",
    "existing",
    "listening",
    "logging",
    "mapping",
    "matching",
    "monitoring",
    "networking",
    "nothing",
    "peering",
    "ping",
    "polling",
    "replicating",
    "ring",
    "routing",
    "setting",
    "something",
    "streaming",
    "string",
    "tracing",
    "watching",
];

/// Phrases that mean something other than their words do.
const IDIOMS: &[(&[&str], &str)] = &[
    (&["up", "to", "date"], "uptodate"),
    (&["out", "of", "sync"], "outofsync"),
    (&["in", "sync"], "synced"),
    (&["timed", "out"], "timeout"),
    (&["back", "off"], "backoff"),
    (&["scaling", "down"], "scaling"),
    (&["scale", "down"], "scaling"),
    (&["shutting", "down"], "stopping"),
    (&["rolling", "update"], "rolling"),
    (&["setting", "up"], "starting"),
    (&["already", "exists"], "conflict"),
    (&["as", "expected"], "ok"),
];

/// A name or a sentence, as lower-case words.
#[derive(Debug)]
pub(super) struct Phrase(Vec<String>);

impl Phrase {
    /// Splits at punctuation and at the humps of camel case.
    pub fn new(text: &str) -> Self {
        let mut words = Vec::new();
        for run in text
            .split(|c: char| !c.is_ascii_alphabetic())
            .filter(|run| !run.is_empty())
        {
            let letters = run.as_bytes();
            let mut start = 0;
            for at in 1..letters.len() {
                let ends_acronym = letters.get(at + 1).is_some_and(u8::is_ascii_lowercase);
                if letters[at].is_ascii_uppercase()
                    && (letters[at - 1].is_ascii_lowercase() || ends_acronym)
                {
                    words.push(run[start..at].to_ascii_lowercase());
                    start = at;
                }
            }
            words.push(run[start..].to_ascii_lowercase());
        }

        for &(idiom, meaning) in IDIOMS {
            if let Some(at) = words
                .windows(idiom.len())
                .position(|window| window == idiom)
            {
                words.splice(at..at + idiom.len(), [meaning.to_owned()]);
            }
        }
        Self(words)
    }

    pub fn has_any(&self, words: &[&str]) -> bool {
        self.0.iter().any(|word| words.contains(&word.as_str()))
    }

    pub fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    pub fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    /// The worst tone among the words, if any has one.
    pub fn tone(&self) -> Option<Tone> {
        let mut tones = Vec::new();
        let mut negated = false;
        for word in &self.0 {
            if matches!(word.as_str(), "no" | "not" | "non" | "without") {
                negated = true;
            } else if negated && EXPECTED.contains(&word.as_str()) {
                tones.push(Tone::Bad);
                negated = false;
            } else if let Some(tone) = tone_of_word(word) {
                tones.push(match (negated, tone) {
                    (true, _) if word == "yet" => Tone::Busy,
                    (true, Tone::Good) => Tone::Lacking,
                    (true, _) => Tone::Good,
                    (false, tone) => tone,
                });
                negated = false;
            }
        }
        if negated && tones.is_empty() {
            tones.push(Tone::Lacking);
        }

        // In `ProvisioningSucceeded` the work is over. In `WaitingForReady` it is not.
        if tones.last() == Some(&Tone::Good)
            && !self.has_any(&[
                "awaiting", "wait", "waiting", "for", "to", "until", "being", "yet",
            ])
        {
            tones.retain(|&tone| tone != Tone::Busy);
        }
        [
            Tone::Bad,
            Tone::Paused,
            Tone::Busy,
            Tone::Lacking,
            Tone::Good,
        ]
        .into_iter()
        .find(|tone| tones.contains(tone))
    }
}

pub(super) fn tone(text: &str) -> Option<Tone> {
    Phrase::new(text).tone()
}

fn tone_of_word(word: &str) -> Option<Tone> {
    let listed = [
        (GOOD, Tone::Good),
        (BUSY, Tone::Busy),
        (LACKING, Tone::Lacking),
        (PAUSED, Tone::Paused),
        (BAD, Tone::Bad),
    ]
    .into_iter()
    .find_map(|(words, tone)| words.contains(&word).then_some(tone));
    listed.or_else(|| (word.ends_with("ing") && !STEADY.contains(&word)).then_some(Tone::Busy))
}
