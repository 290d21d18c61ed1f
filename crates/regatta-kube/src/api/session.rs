//! The credentials in use and the connections made with them, replaced when they run out.

use std::sync::{Arc, PoisonError};

use regatta_core::Result;
use tokio::time::timeout;

use super::credentials::{Credentials, Login};
use super::transport::Transport;
use super::{Api, FIRST_ANSWER_TIMEOUT, Request, tls};

pub struct Session {
    pub credentials: Credentials,
    pub transport: Arc<Transport>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Due,
    Refused,
}

impl Session {
    pub fn open(login: &Login, credentials: Credentials) -> Result<Self> {
        let tls = tls::settings(&login.config, credentials.key_pair.as_ref())?;
        Ok(Self {
            credentials,
            transport: Arc::new(Transport::new(&login.config, tls)?),
        })
    }
}

impl Api {
    pub(super) async fn session(&self) -> Result<Arc<Session>> {
        let session = self.latest_session();
        if !session.credentials.are_due() {
            return Ok(session);
        }
        Box::pin(self.renew(&session, Occasion::Due)).await?;
        Ok(self.latest_session())
    }

    /// Many requests find together that credentials have run out. The first renews them for all.
    pub(super) async fn renew(&self, old: &Arc<Session>, occasion: Occasion) -> Result<()> {
        let _alone = self.renewing.lock().await;
        if !Arc::ptr_eq(&self.latest_session(), old) {
            return Ok(());
        }
        let credentials = match self.login.obtain(Some(&old.credentials)).await {
            // The server may still take the old ones.
            Err(_) if occasion == Occasion::Due => old.credentials.prolonged(),
            obtained => obtained?,
        };
        // A server closes the connection of a request that it answers with 401.
        let keeps_connections =
            occasion == Occasion::Due && credentials.key_pair == old.credentials.key_pair;
        let renewed = if keeps_connections {
            Session {
                credentials,
                transport: Arc::clone(&old.transport),
            }
        } else {
            let renewed = Session::open(&self.login, credentials)?;
            // One request first, so that the rest share its connection.
            let first = Request::get("/version");
            drop(timeout(FIRST_ANSWER_TIMEOUT, self.attempt(&renewed, &first)).await);
            renewed
        };
        *self.session.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(renewed);
        Ok(())
    }

    fn latest_session(&self) -> Arc<Session> {
        Arc::clone(&self.session.read().unwrap_or_else(PoisonError::into_inner))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use http::header::AUTHORIZATION;
    use jiff::Timestamp;
    use kube_client::Config;
    use serde_json::json;

    use super::*;
    use crate::api::Plugins;

    /// The token that a request gets once the time to renew has come. Nothing is sent.
    async fn token_when_due(api: &Api) -> String {
        let old = api.latest_session();
        let mut credentials = old.credentials.clone();
        assert!(credentials.renew_at.replace(Timestamp::MIN).is_some());
        *api.session.write().unwrap() = Arc::new(Session {
            credentials,
            transport: Arc::clone(&old.transport),
        });
        let new = api.session().await.unwrap();
        assert!(Arc::ptr_eq(&new.transport, &old.transport));
        assert!(!new.credentials.are_due());
        let header = &new.credentials.headers[AUTHORIZATION];
        header.to_str().unwrap().to_owned()
    }

    #[tokio::test]
    async fn credentials_that_are_due_are_renewed_on_the_same_connections_or_else_kept() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("token");
        let script = r#"token=$(cat "$0" 2>&-) && printf "$1" "$token""#;
        let output =
            json!({"status": {"token": "%s", "expirationTimestamp": "2999-01-01T00:00:00Z"}});
        let plugin = json!({"command": "sh", "args": ["-c", script, file, output.to_string()]});
        for user in [json!({"tokenFile": file}), json!({"exec": plugin})] {
            let mut config = Config::new("https://localhost:0".parse().unwrap());
            config.root_cert = Some(Vec::new());
            config.auth_info = serde_json::from_value(user).unwrap();
            fs::write(&file, "first").unwrap();
            let login = Login::new(config, &Plugins::default());
            let api = Api::new(login).await.unwrap();

            fs::write(&file, "second").unwrap();
            assert_eq!(token_when_due(&api).await, "Bearer second");
            fs::remove_file(&file).unwrap();
            assert_eq!(token_when_due(&api).await, "Bearer second");
        }
    }
}
