//! Turns the user of a kubeconfig into request headers and a TLS identity.

use std::io::{self, IsTerminal};
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use kube_client::Config;
use kube_client::client::ConfigExt;
use kube_client::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use regatta_core::{Error, Result};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

pub struct Credentials {
    pub headers: HeaderMap,
    pub tls: rustls::ClientConfig,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Issued,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl Credentials {
    /// Runs the credential plugin or reads the token file, if the user has one.
    pub async fn obtain(config: &Config) -> Result<Self> {
        let user = &config.auth_info;
        let issued = match &user.exec {
            Some(plugin) if user.token.is_none() => run(plugin).await?,
            _ => Issued::default(),
        };

        // The library would run the plugin again, so it gets only the result.
        let mut plain = config.clone();
        (plain.auth_info.exec, plain.auth_info.auth_provider) = (None, None);
        if let (Some(certificate), Some(key)) =
            (issued.client_certificate_data, issued.client_key_data)
        {
            plain.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            plain.auth_info.client_key_data = Some(SecretString::from(BASE64_STANDARD.encode(key)));
        }
        let tls = plain.rustls_client_config().map_err(|error| {
            Error::new(format!("cannot set up TLS: {error}"))
                .hint("check the certificates in the kubeconfig")
        })?;

        let mut headers = impersonation(user)?;
        if let Some(authorization) = authorization(user, issued.token)? {
            let mut value = header_value(&authorization)?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        Ok(Self { headers, tls })
    }

    /// Whether obtaining them again may give other ones.
    pub fn can_be_renewed(config: &Config) -> bool {
        config.auth_info.exec.is_some() || config.auth_info.token_file.is_some()
    }
}

fn authorization(user: &AuthInfo, issued: Option<String>) -> Result<Option<String>> {
    let read = |file| {
        std::fs::read_to_string(file)
            .map_err(|error| Error::new(format!("cannot read the token in {file}: {error}")))
    };
    let token = issued
        .or(user.token_file.as_ref().map(read).transpose()?)
        .or_else(|| Some(user.token.as_ref()?.expose_secret().to_owned()))
        .or_else(|| user.auth_provider.as_ref()?.config.get("id-token").cloned());
    Ok(match (token, &user.username, &user.password) {
        (Some(token), ..) => Some(format!("Bearer {}", token.trim())),
        (None, Some(name), Some(password)) => Some(format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{name}:{}", password.expose_secret()))
        )),
        _ => None,
    })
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

async fn run(plugin: &ExecConfig) -> Result<Issued> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let failed = |reason: String| Error::new(format!("the credential plugin `{program}` {reason}"));
    let interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut info = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": interactive},
    });
    if let Some(cluster) = &plugin.cluster {
        info["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin
        .env
        .iter()
        .flatten()
        .filter_map(|pair| pair.get("name").zip(pair.get("value")));

    let child = tokio::process::Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| {
            let hint = plugin
                .install_hint
                .as_deref()
                .unwrap_or("install it, or correct the kubeconfig");
            failed(format!("cannot be started: {error}")).hint(hint)
        })?;
    let output = child
        .wait_with_output()
        .await
        .map_err(|error| failed(format!("was lost: {error}")))?;
    if !output.status.success() {
        return Err(
            failed(format!("failed ({})", output.status)).hint("log in with it, and run again")
        );
    }
    // Its output is secret, and a parser's message may quote it.
    let credential: ExecCredential = serde_json::from_slice(&output.stdout)
        .map_err(|_| failed("printed no ExecCredential".to_owned()))?;
    Ok(credential.status)
}
