//! Runs credential plugins: one run at a time for all the contexts that would make the same call.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use jiff::{SignedDuration, Timestamp};
use kube_client::config::{ExecConfig, ExecInteractiveMode};
use regatta_core::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use super::tls::KeyPair;

/// Time for a request that leaves with the old credential to arrive.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);
/// For how long a credential that names no expiry can stand in for one that was refused.
const FRESH: SignedDuration = SignedDuration::from_mins(1);

#[derive(Default)]
pub struct Plugins(Mutex<HashMap<Call, Arc<Plugin>>>);

pub struct Plugin {
    call: Call,
    /// Kept here, a run outlives a request that gives up on it, and the next one takes it up.
    latest: Mutex<Option<Run>>,
}

type Run = Shared<BoxFuture<'static, Result<Arc<Issued>>>>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Call {
    program: String,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    has_terminal: bool,
    needs_terminal: bool,
    install_hint: Option<String>,
}

/// A token, a certificate with its key, or both.
pub struct Issued {
    pub token: Option<String>,
    pub key_pair: Option<KeyPair>,
    pub renew_at: Option<Timestamp>,
    at: Timestamp,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Printed,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Printed {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Plugins {
    pub fn get(&self, config: &ExecConfig) -> Arc<Plugin> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let plugin = known.entry(Call::of(config)).or_insert_with_key(|call| {
            Arc::new(Plugin {
                call: call.clone(),
                latest: Mutex::default(),
            })
        });
        Arc::clone(plugin)
    }
}

impl Plugin {
    /// The latest credential, unless that is `spent` or about to expire.
    pub async fn issue(&self, spent: Option<&Arc<Issued>>) -> Result<Arc<Issued>> {
        let is_over = |run: &mut Run| match run.peek() {
            None => false,
            Some(Err(_)) => true,
            Some(Ok(issued)) => !issued.serves(spent.map(Arc::as_ref), Timestamp::now()),
        };
        let run = {
            let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
            latest.take_if(is_over);
            let start = || self.call.clone().run().boxed().shared();
            latest.get_or_insert_with(start).clone()
        };
        run.await
    }
}

impl Call {
    fn of(config: &ExecConfig) -> Self {
        let mode = config.interactive_mode.as_ref();
        let has_terminal = mode != Some(&ExecInteractiveMode::Never) && io::stdin().is_terminal();
        let mut info = json!({
            "apiVersion": config.api_version,
            "kind": "ExecCredential",
            "spec": {"interactive": has_terminal},
        });
        if let Some(cluster) = &config.cluster {
            info["spec"]["cluster"] = json!(cluster);
        }
        let variables = (config.env.iter().flatten())
            .filter_map(|pair| Some((pair.get("name")?.clone(), pair.get("value")?.clone())))
            .chain([("KUBERNETES_EXEC_INFO".to_owned(), info.to_string())]);
        Self {
            program: config.command.clone().unwrap_or_default(),
            arguments: config.args.clone().unwrap_or_default(),
            variables: variables.collect(),
            has_terminal,
            needs_terminal: mode == Some(&ExecInteractiveMode::Always),
            install_hint: config.install_hint.clone(),
        }
    }

    async fn run(self) -> Result<Arc<Issued>> {
        let program = &self.program;
        let failed =
            |reason: &str| Error::new(format!("the credential plugin `{program}` {reason}"));
        if self.needs_terminal && !self.has_terminal {
            return Err(failed("needs a terminal on standard input")
                .hint("run this in a terminal, or change its interactiveMode in the kubeconfig"));
        }
        let child = tokio::process::Command::new(program)
            .args(&self.arguments)
            .envs(self.variables)
            .stdin(if self.has_terminal {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| {
                let hint = self.install_hint.as_deref();
                failed(&format!("cannot be started: {error}"))
                    .hint(hint.unwrap_or("install it, or correct the kubeconfig"))
            })?;
        let output = child.wait_with_output().await;
        let output = output.map_err(|error| failed(&format!("was lost: {error}")))?;
        let issued = if output.status.success() {
            Issued::read(&output.stdout, Timestamp::now()).map_err(failed)
        } else {
            Err(failed(&format!("failed ({})", output.status)))
        };
        (issued.map(Arc::new)).map_err(|error| error.hint("log in with it, and run again"))
    }
}

impl Issued {
    /// The output is secret, and a parser's message may quote it.
    fn read(output: &[u8], now: Timestamp) -> Result<Self, &'static str> {
        let ExecCredential { status } =
            serde_json::from_slice(output).map_err(|_| "printed no ExecCredential")?;
        let [token, certificate, key] = [
            status.token,
            status.client_certificate_data,
            status.client_key_data,
        ]
        .map(|field| field.filter(|text| !text.is_empty()));
        if certificate.is_some() != key.is_some() {
            return Err("printed only one of a certificate and its key");
        }
        if token.is_none() && key.is_none() {
            return Err("printed neither a token nor a certificate");
        }
        // Many plugins repeat their credential until it expires, and clocks differ.
        let renew_at = status.expiration_timestamp.and_then(|expiry| {
            let early = expiry.checked_sub(MARGIN).unwrap_or(expiry);
            [early, expiry].into_iter().find(|at| *at > now)
        });
        Ok(Self {
            token,
            key_pair: certificate.zip(key).map(|(certificate, key)| KeyPair {
                certificate: certificate.into(),
                key: key.into(),
            }),
            renew_at,
            at: now,
        })
    }

    /// A request has one renewal, which must not go to what another context was given long ago.
    fn serves(&self, spent: Option<&Self>, now: Timestamp) -> bool {
        match (spent, self.renew_at) {
            (Some(spent), _) if std::ptr::eq(spent, self) => false,
            (_, Some(at)) => now < at,
            (Some(_), None) => now < self.at + FRESH,
            (None, None) => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn read(status: &Value) -> Result<Issued, &'static str> {
        let output = json!({"status": status}).to_string();
        Issued::read(output.as_bytes(), "2030-01-01T12:00:00Z".parse().unwrap())
    }

    #[test]
    fn output_that_would_log_nobody_in_is_refused() {
        for (status, reason) in [
            (json!(null), "no ExecCredential"),
            (json!({}), "neither"),
            (json!({"token": ""}), "neither"),
            (json!({"token": "t", "clientKeyData": "k"}), "only one"),
        ] {
            assert!(read(&status).err().unwrap().contains(reason), "{status}");
        }
    }

    #[test]
    fn the_time_to_renew_is_before_the_expiry_and_never_in_the_past() {
        let renewal = |expiry: &str| {
            let status =
                json!({"token": "t", "expirationTimestamp": format!("2030-01-01T{expiry}Z")});
            let at = read(&status).unwrap().renew_at?;
            Some(at.strftime("%T").to_string())
        };
        assert_eq!(renewal("13:00:00").unwrap(), "12:59:50");
        assert_eq!(renewal("12:00:05").unwrap(), "12:00:05");
        assert_eq!(renewal("11:00:00"), None);
    }

    #[test]
    fn a_credential_of_unknown_expiry_replaces_a_refused_one_only_while_it_is_fresh() {
        let [spent, other] = ["a", "b"].map(|token| read(&json!({"token": token})).unwrap());
        assert!(!spent.serves(Some(&spent), spent.at));
        assert!(other.serves(Some(&spent), other.at));
        assert!(!other.serves(Some(&spent), other.at + FRESH));
        assert!(other.serves(None, other.at + FRESH));
    }

    #[tokio::test]
    async fn a_run_outlives_the_request_that_gave_up_on_it() {
        let folder = tempfile::tempdir().unwrap();
        let script = r#"cd "$0"; echo >>runs; until [ -e go ]; do sleep 0.01; done
            echo '{"status": {"token": "t"}}'"#;
        let config = json!({"command": "sh", "args": ["-c", script, folder.path()]});
        let plugin = Plugins::default().get(&serde_json::from_value(config).unwrap());
        let runs = folder.path().join("runs");

        assert!(plugin.issue(None).now_or_never().is_none());
        std::fs::write(folder.path().join("go"), "").unwrap();
        let started = plugin.latest.lock().unwrap().clone().unwrap();
        let issued = plugin.issue(None).await.unwrap();
        assert!(Arc::ptr_eq(&issued, &started.await.unwrap()));
        assert_eq!(std::fs::read_to_string(runs).unwrap(), "\n");
    }
}
