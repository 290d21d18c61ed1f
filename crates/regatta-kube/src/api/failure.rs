//! The ways in which a request fails, and which of them pass.

use http::StatusCode;
use regatta_core::Error;
use regatta_core::error::Category;
use serde::Deserialize;

use super::Request;

#[derive(Debug)]
pub enum Failure {
    /// The server answered, and not with success.
    Refused(Status),
    /// No answer came. The request may or may not have been carried out.
    Unanswered { server: String, reason: String },
    /// The request could not be made, or its answer could not be read.
    Local(Error),
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Details,
    /// In seconds.
    #[serde(skip)]
    pub(super) retry_after: u16,
    /// A hint that overrules the usual one.
    #[serde(skip)]
    pub(super) advice: Option<&'static str>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Details {
    pub kind: String,
    pub causes: Vec<Cause>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    pub field: String,
    pub message: String,
}

impl Status {
    /// A proxy in front of the server answers with text of its own.
    pub(super) fn read(code: StatusCode, body: &[u8]) -> Self {
        let mut status: Self = serde_json::from_slice(body).unwrap_or_default();
        status.code = code.as_u16();
        if status.message.is_empty() {
            let text: String = String::from_utf8_lossy(body)
                .trim()
                .chars()
                .take(200)
                .collect();
            status.message = format!("the server answered {code}: {text}");
        }
        status
    }

    /// Whether the server's own validation objects to fields, as opposed to a policy.
    pub fn names_invalid_fields(&self) -> bool {
        self.code == 422
            && !self.is_denial()
            && self
                .details
                .causes
                .iter()
                .any(|cause| !cause.field.is_empty())
    }

    /// Whether the object does not fit the schema of its kind. An apply reports that as 500.
    pub fn is_malformed(&self) -> bool {
        let marks = [
            "failed to create typed patch object",
            "cannot be handled as a",
            "strict decoding error",
        ];
        marks.iter().any(|mark| self.message.contains(mark))
    }

    pub fn is_denial(&self) -> bool {
        self.message.contains("denied the request") || self.message.contains("denied request")
    }

    pub fn is_unreachable_webhook(&self) -> bool {
        self.code == 500 && self.message.contains("failed calling webhook")
    }

    /// Whether the user lacks a right, as opposed to admission objecting to the object.
    pub fn is_missing_right(&self) -> bool {
        self.code == 403 && self.message.contains(" cannot ") && self.message.contains("User \"")
    }

    pub fn is_missing_namespace(&self) -> bool {
        self.code == 404 && self.details.kind == "namespaces"
    }

    /// Whether this 429 is about the server's cache of one kind, and not about its load.
    pub fn is_cache_starting(&self) -> bool {
        self.code == 429 && self.message.contains("storage is (re)initializing")
    }

    /// The server passes etcd's refusal on as 500.
    fn is_too_large(&self) -> bool {
        let marks = ["request is too large", "send message larger than max"];
        self.code == 413 || marks.iter().any(|mark| self.message.contains(mark))
    }

    pub(super) fn may_pass(&self, request: &Request) -> bool {
        // Creates that come together race to update their namespace's quota, and store nothing if they lose.
        let is_a_race_for_quota = self.code == 409
            && self.message.contains("be fulfilled on resourcequotas")
            && !request.path.contains("/resourcequotas");
        (is_a_race_for_quota || matches!(self.code, 429 | 500 | 502 | 503 | 504))
            && !self.is_denial()
            && !self.is_malformed()
            && !self.is_too_large()
    }

    fn hint(&self) -> Option<&'static str> {
        Some(match self.advice {
            _ if self.is_denial() => return None,
            Some(advice) => advice,
            _ if self.code == 401 => {
                "log in again, or renew the token or certificate of this context"
            }
            _ if self.is_missing_right() => {
                "ask an administrator for this right, or use a context that has it"
            }
            _ if self.is_unreachable_webhook() => {
                "the webhook has to answer before this can be written; check its pods"
            }
            _ if self.message.contains("does not support dry run") => {
                "every change is dry-run first; set the webhook's sideEffects to None or NoneOnDryRun"
            }
            _ if self.is_too_large() => {
                "most clusters store 1.5 MiB of one object; make it smaller"
            }
            _ if self.is_cache_starting() => {
                "try again later; if the kind has a conversion webhook, check its pods"
            }
            _ => return None,
        })
    }
}

impl Failure {
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the server's refusal has these words.
    pub fn says(&self, words: &str) -> bool {
        self.status()
            .is_some_and(|status| status.message.contains(words))
    }

    /// Whether an object that is valid may have been refused only because its namesake still exists.
    /// The server validates first, and only then looks at quotas and names.
    pub fn is_for_lack_of_room(&self) -> bool {
        self.is(409) || self.says("exceeded quota")
    }

    /// Whether the server answered with `code` itself. A webhook's denial can carry any code.
    pub fn is(&self, code: u16) -> bool {
        self.status()
            .is_some_and(|status| status.code == code && !status.is_denial())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Local(error) => error,
            Failure::Unanswered { server, reason } => {
                let hint = if reason.contains("certificate") {
                    "check the context's certificate authority and tls-server-name"
                } else {
                    "check that the cluster is up and in reach, or pick another --context"
                };
                Self::of(
                    Category::Unreachable,
                    format!("cannot reach {server}: {reason}"),
                )
                .hint(hint)
            }
            Failure::Refused(status) => {
                let error = Self::new(if status.code == 401 && !status.is_denial() {
                    "the cluster does not accept the credentials (401 Unauthorized)"
                } else {
                    &status.message
                });
                status.hint().into_iter().fold(error, Self::hint)
            }
        }
    }
}
