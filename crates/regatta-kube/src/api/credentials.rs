//! Turns the user of a kubeconfig into request headers and a client certificate.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use kube_client::Config;
use kube_client::config::{AuthInfo, AuthProviderConfig};
use regatta_core::{Error, Result};
use secrecy::ExposeSecret;

use super::plugin::{Issued, Plugin, Plugins};
use super::proxy::is_this_machine;
use super::tls::KeyPair;

/// How often a token file is read, and a failed renewal is tried again.
const RENEWAL_INTERVAL: SignedDuration = SignedDuration::from_mins(1);

/// A server, and the way to credentials for it.
pub struct Login {
    pub config: Config,
    plugin: Option<Arc<Plugin>>,
    /// The network would see them in clear text.
    withholds_credentials: bool,
}

#[derive(Clone)]
pub struct Credentials {
    pub headers: HeaderMap,
    pub key_pair: Option<KeyPair>,
    issued: Option<Arc<Issued>>,
    pub renew_at: Option<Timestamp>,
}

impl Login {
    pub fn new(config: Config, plugins: &Plugins) -> Self {
        let (server, user) = (&config.cluster_url, &config.auth_info);
        let stays_here = is_this_machine(server) && config.proxy_url.is_none();
        // As in kubectl, any other credential overrules the plugin.
        let others = [
            &user.token_file,
            &user.username,
            &user.client_certificate,
            &user.client_certificate_data,
        ];
        let has_no_other = user.token.is_none() && others.iter().all(|other| other.is_none());
        let plugin = user.exec.as_ref().filter(|_| has_no_other);
        Self {
            plugin: plugin.map(|plugin| plugins.get(plugin)),
            withholds_credentials: server.scheme_str() != Some("https") && !stays_here,
            config,
        }
    }

    /// Runs the credential plugin or reads the token file, if the user has one.
    pub(super) async fn obtain(&self, spent: Option<&Credentials>) -> Result<Credentials> {
        let user = &self.config.auth_info;
        let mut credentials = Credentials {
            headers: impersonation(user)?,
            key_pair: None,
            issued: None,
            renew_at: None,
        };
        if self.withholds_credentials {
            return Ok(credentials);
        }
        let authorization = if let Some(plugin) = &self.plugin {
            let spent = spent.and_then(|spent| spent.issued.as_ref());
            let issued = credentials.issued.insert(plugin.issue(spent).await?);
            credentials.key_pair.clone_from(&issued.key_pair);
            credentials.renew_at = issued.renew_at;
            issued.token.as_deref().map(bearer)
        } else {
            credentials.key_pair = KeyPair::of(user)?;
            credentials.renew_at = user.token_file.is_some().then(next_renewal);
            authorization(user)?
        };
        if let Some(authorization) = authorization {
            let mut value = header_value(&authorization)?;
            value.set_sensitive(true);
            credentials.headers.insert(AUTHORIZATION, value);
        }
        Ok(credentials)
    }

    /// Whether obtaining them again may give other ones.
    pub(super) fn can_be_renewed(&self) -> bool {
        self.plugin.is_some() || self.config.auth_info.token_file.is_some()
    }

    /// What to do about a refusal with this code, where the kubeconfig is the likely cause.
    pub(super) fn advice(&self, code: u16) -> Option<&'static str> {
        match code {
            401 | 403 if self.withholds_credentials => {
                Some("credentials are sent only over https://; check the server in the kubeconfig")
            }
            401 if self.config.auth_info.auth_provider.is_some() => {
                Some("run kubectl once to refresh the id-token, or use the plugin kubelogin")
            }
            _ => None,
        }
    }
}

impl Credentials {
    pub fn are_due(&self) -> bool {
        self.renew_at.is_some_and(|at| at <= Timestamp::now())
    }

    pub fn prolonged(&self) -> Self {
        Self {
            renew_at: Some(next_renewal()),
            ..self.clone()
        }
    }
}

fn next_renewal() -> Timestamp {
    Timestamp::now() + RENEWAL_INTERVAL
}

fn authorization(user: &AuthInfo) -> Result<Option<String>> {
    Ok(if let Some(file) = &user.token_file {
        let token = std::fs::read_to_string(file).map_err(|error| {
            Error::new(format!("cannot read the token in {file}: {error}"))
                .hint("check tokenFile in the kubeconfig")
        })?;
        Some(bearer(&token))
    } else if let Some(token) = &user.token {
        Some(bearer(token.expose_secret()))
    } else if let Some(name) = &user.username {
        let password = user.password.as_ref().map_or("", |it| it.expose_secret());
        let pair = BASE64_STANDARD.encode(format!("{name}:{password}"));
        Some(format!("Basic {pair}"))
    } else if let Some(AuthProviderConfig { name, config, .. }) = &user.auth_provider {
        let token = config.get("id-token").ok_or_else(|| {
            Error::new(format!("the auth-provider `{name}` is not supported"))
                .hint("use a credential plugin, such as kubelogin or gke-gcloud-auth-plugin")
        })?;
        Some(bearer(token))
    } else {
        None
    })
}

fn bearer(token: &str) -> String {
    format!("Bearer {}", token.trim())
}

fn impersonation(user: &AuthInfo) -> Result<HeaderMap> {
    let mut pairs = Vec::new();
    pairs.extend(
        user.impersonate
            .iter()
            .map(|name| ("user".to_owned(), name)),
    );
    pairs.extend(
        user.impersonate_uid
            .iter()
            .map(|uid| ("uid".to_owned(), uid)),
    );
    pairs.extend(
        user.impersonate_groups
            .iter()
            .flatten()
            .map(|group| ("group".to_owned(), group)),
    );
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        let key = percent_encoding::utf8_percent_encode(key, percent_encoding::NON_ALPHANUMERIC);
        pairs.extend(values.iter().map(|value| (format!("extra-{key}"), value)));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let name = HeaderName::try_from(format!("impersonate-{name}")).map_err(|_| unsendable())?;
        headers.append(name, header_value(value)?);
    }
    Ok(headers)
}

fn header_value(text: &str) -> Result<HeaderValue> {
    HeaderValue::from_bytes(text.as_bytes()).map_err(|_| unsendable())
}

fn unsendable() -> Error {
    Error::new("the credentials hold a control character")
        .hint("correct the user in the kubeconfig")
}
