//! Asks registries about images, through an engine and with the user's Docker logins.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use regatta_core::object::text;
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use crate::endpoint::docker_folder;
use crate::engine::{Engine, Reply, Request};
use crate::images::repository;

const HUB: &str = "https://index.docker.io/v1/";

/// What the user's Docker configuration has for one registry.
#[derive(Debug, PartialEq)]
enum Login {
    Absent,
    Known(Value),
    /// With the reason. A public image is served all the same.
    Unreadable(String),
}

/// `REPOSITORY@sha256:…` for what `name` stands for now.
pub async fn digest(engine: &Engine, name: &str) -> Result<String> {
    let (reply, login) = describe(engine, name).await?;
    if reply.is_done() {
        let digest = &reply.json()["Descriptor"]["digest"];
        return Ok(format!("{}@{}", repository(name), text(digest)));
    }
    Err(login
        .explain(engine.refusal(&reply.message()))
        .context(format!("the image {name} cannot be pulled"))
        .hint(
            "check its name, and `docker login` if it is private; \
            an image that was built by hand takes `pull_policy: never`",
        ))
}

/// Fails unless the registry has answered the question.
pub async fn serves(engine: &Engine, name: &str) -> Result<bool> {
    let (reply, login) = describe(engine, name).await?;
    // Where a registry refuses even a token, the engine answers with 500.
    let is_refused =
        [401, 403, 404].contains(&reply.status.as_u16()) || reply.message().ends_with(": denied");
    if reply.is_done() || (is_refused && !matches!(login, Login::Unreadable(_))) {
        return Ok(reply.is_done());
    }
    Err(login.explain(engine.refusal(&reply.message())))
}

pub async fn pull(engine: &Engine, digest: &str, platform: &str) -> Result<()> {
    let request = Request::post(&["images", "create"])
        .query("fromImage", digest)
        .query("platform", platform);
    let login = Login::of(digest).await;
    let pulled = engine.transfer(login.sign(request)).await;
    pulled.map(drop).map_err(|error| login.explain(error))
}

async fn describe(engine: &Engine, name: &str) -> Result<(Reply, Login)> {
    let tag = if repository(name) == name {
        ":latest"
    } else {
        ""
    };
    let request = Request::get(&["distribution", &format!("{name}{tag}"), "json"]);
    let login = Login::of(name).await;
    Ok((engine.ask(login.sign(request)).await?, login))
}

impl Login {
    async fn of(image: &str) -> Self {
        let server = (image.split_once('/').map(|(first, _)| first))
            .filter(|first| first.contains(['.', ':']) || *first == "localhost")
            .filter(|registry| !["docker.io", "index.docker.io"].contains(registry))
            .unwrap_or(HUB)
            .to_owned();
        let read = move || {
            let file = docker_folder().join("config.json");
            let content = std::fs::read(&file).unwrap_or_default();
            match serde_json::from_slice::<Value>(&content) {
                Ok(config) => Self::look_up(&config, &server),
                Err(_) if content.trim_ascii().is_empty() => Self::Absent,
                Err(_) => Self::Unreadable(format!("{} is not JSON", file.display())),
            }
        };
        let login = tokio::task::spawn_blocking(read).await;
        login.unwrap_or(Self::Absent)
    }

    /// As with Docker, a helper alone counts, whatever an earlier login has left in `auths`.
    fn look_up(config: &Value, server: &str) -> Self {
        let helpers = [&config["credHelpers"][server], &config["credsStore"]];
        let helper = helpers.into_iter().find_map(Value::as_str);
        let helper = helper.filter(|name| !name.is_empty());
        let source = match helper {
            Some(helper) => json!({"credsStore": helper}),
            None => json!({"auths": config["auths"]}),
        };
        let found =
            docker_credential::get_credential_from_reader(source.to_string().as_bytes(), server);
        match (found, helper) {
            (Ok(DockerCredential::IdentityToken(token)), _) => {
                Self::Known(json!({"identitytoken": token, "serveraddress": server}))
            }
            (Ok(DockerCredential::UsernamePassword(name, password)), _) => Self::Known(
                json!({"username": name, "password": password, "serveraddress": server}),
            ),
            (Err(_), None) => Self::Absent,
            (Err(CredentialRetrievalError::HelperFailure { stdout, .. }), _)
                if stdout.contains("credentials not found") =>
            {
                Self::Absent
            }
            // What a helper prints may hold the secret.
            (Err(_), Some(helper)) => Self::Unreadable(format!(
                "docker-credential-{helper} is missing or has failed, and `docker pull` tells why"
            )),
        }
    }

    fn sign(&self, request: Request) -> Request {
        match self {
            Self::Known(login) => {
                request.header("x-registry-auth", BASE64_URL_SAFE.encode(login.to_string()))
            }
            _ => request,
        }
    }

    fn explain(&self, error: Error) -> Error {
        match self {
            Self::Unreadable(why) => error.hint(format!("your login was not used: {why}")),
            _ => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_counts_before_an_earlier_login_in_the_file() {
        let mut config = json!({"auths": {"a.test": {"auth": "bWU6b2xk"}}, "credsStore": ""});
        let old = json!({"username": "me", "password": "old", "serveraddress": "a.test"});
        assert_eq!(Login::look_up(&config, "a.test"), Login::Known(old));
        assert_eq!(Login::look_up(&config, "b.test"), Login::Absent);

        config["credsStore"] = "not-installed".into();
        let login = Login::look_up(&config, "a.test");
        assert!(matches!(login, Login::Unreadable(why) if why.contains("not-installed")));
    }
}
