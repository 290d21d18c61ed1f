//! Where a Docker engine is, and what to call it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use regatta_core::object::text;
use regatta_core::{Error, Result};
use serde_json::Value;

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const FORMS: &str = "write unix://PATH, ssh://[USER@]HOST[:PORT] or tcp://HOST:PORT, \
    with NAME= before it to name the host";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub name: String,
    /// As `DOCKER_HOST` takes it.
    pub url: String,
    pub(crate) route: Route,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Socket(PathBuf),
    Ssh {
        user: Option<String>,
        host: String,
        port: Option<u16>,
        socket: Option<String>,
    },
    /// With the folder of `ca.pem`, `cert.pem` and `key.pem`, unless plain text was asked for.
    Tcp {
        host: String,
        port: u16,
        certificates: Option<PathBuf>,
    },
}

impl Endpoint {
    /// `DOCKER_HOST`, else the current Docker context. Here `tcp://` means what it means to Docker:
    /// TLS only where that is asked for.
    pub fn current() -> Result<Self> {
        let parse = |url: &str, has_tls: bool| {
            let address = url.strip_prefix("tcp://").filter(|_| !has_tls);
            let meant = address.map_or_else(|| url.to_owned(), |it| format!("http://{it}"));
            meant.parse::<Self>().map_err(|hint| {
                Error::new(format!("cannot use the Docker host `{url}`")).hint(hint)
            })
        };
        if let Some(url) = setting("DOCKER_HOST") {
            let has_tls = setting("DOCKER_TLS_VERIFY").or_else(|| setting("DOCKER_TLS"));
            return parse(&url.to_string_lossy(), has_tls.is_some());
        }
        let context: Value = match Command::new("docker").args(["context", "inspect"]).output() {
            Ok(ran) if ran.status.success() => {
                serde_json::from_slice(&ran.stdout).unwrap_or_default()
            }
            Ok(ran) => {
                let said = String::from_utf8_lossy(&ran.stderr);
                return Err(
                    Error::new(format!("cannot read the Docker context: {}", said.trim()))
                        .hint("pass --host"),
                );
            }
            Err(_) => return parse(&format!("unix://{DEFAULT_SOCKET}"), false),
        };
        let docker = &context[0]["Endpoints"]["docker"];
        let stored = Path::new(text(&context[0]["Storage"]["TLSPath"])).join("docker");
        let has_tls = stored.is_dir() || docker["SkipTLSVerify"] == true;
        let mut endpoint = parse(text(&docker["Host"]), has_tls)?;
        if let Route::Tcp { certificates, .. } = &mut endpoint.route
            && stored.is_dir()
        {
            *certificates = Some(stored);
        }
        Ok(endpoint)
    }

    /// Whether the engine sees this machine's files.
    pub fn is_local(&self) -> bool {
        matches!(self.route, Route::Socket(_))
    }

    /// The variables that point Docker's own programs at it.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let mut variables = vec![("DOCKER_HOST", self.url.replacen("http://", "tcp://", 1))];
        if let Route::Tcp {
            certificates: Some(folder),
            ..
        } = &self.route
        {
            variables.extend([
                ("DOCKER_TLS_VERIFY", "1".to_owned()),
                ("DOCKER_CERT_PATH", folder.display().to_string()),
            ]);
        }
        variables
    }

    pub(crate) fn network_host(&self) -> Option<&str> {
        match &self.route {
            Route::Socket(_) => None,
            Route::Ssh { host, .. } | Route::Tcp { host, .. } => Some(host),
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let (name, url) = match written.split_once('=') {
            Some((name, url)) if !name.is_empty() && !name.contains([':', '/']) => {
                (Some(name), url)
            }
            _ => (None, written),
        };
        let route = match url
            .split_once("://")
            .filter(|(_, rest)| !rest.is_empty())
            .ok_or(FORMS)?
        {
            ("unix", path) => Route::Socket(path.into()),
            (scheme @ ("ssh" | "tcp" | "http"), _) => {
                remote(scheme, &url.parse().map_err(|_| FORMS)?).ok_or(FORMS)?
            }
            _ => return Err(FORMS.to_owned()),
        };
        let name = name.map_or_else(|| default_name(&route), str::to_owned);
        Ok(Self {
            name,
            url: url.to_owned(),
            route,
        })
    }
}

fn remote(scheme: &str, url: &http::Uri) -> Option<Route> {
    let (host, port) = (
        url.host()?.trim_matches(['[', ']']).to_owned(),
        url.port_u16(),
    );
    if scheme != "ssh" {
        let certificates = (scheme == "tcp").then(certificate_folder);
        return Some(Route::Tcp {
            host,
            port: port.unwrap_or(if scheme == "tcp" { 2376 } else { 2375 }),
            certificates,
        });
    }
    let user = url
        .authority()?
        .as_str()
        .rsplit_once('@')
        .map(|(user, _)| user.to_owned());
    let socket = Some(url.path())
        .filter(|path| path.len() > 1)
        .map(str::to_owned);
    // The path goes into a command for the remote shell. A password would be printed with the URL.
    let is_plain = |word: &String| {
        word.chars()
            .all(|c| c.is_ascii_alphanumeric() || "/._-@".contains(c))
    };
    user.iter()
        .chain(&socket)
        .all(is_plain)
        .then_some(Route::Ssh {
            user,
            host,
            port,
            socket,
        })
}

fn certificate_folder() -> PathBuf {
    setting("DOCKER_CERT_PATH").map_or_else(docker_folder, PathBuf::from)
}

/// Where the user's Docker configuration is.
pub fn docker_folder() -> PathBuf {
    setting("DOCKER_CONFIG").map_or_else(
        || env::home_dir().unwrap_or_default().join(".docker"),
        PathBuf::from,
    )
}

fn setting(variable: &str) -> Option<OsString> {
    env::var_os(variable).filter(|value| !value.is_empty())
}

fn default_name(route: &Route) -> String {
    match route {
        Route::Ssh { host, .. } | Route::Tcp { host, .. } => host.clone(),
        Route::Socket(path) => {
            let names = [path.file_stem(), path.parent().and_then(Path::file_name)];
            let mut names = names
                .into_iter()
                .flatten()
                .map(|name| name.to_string_lossy());
            names
                .find(|name| !["docker", "run"].contains(&name.as_ref()))
                .map_or("local".to_owned(), Into::into)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_named_by_its_address_unless_it_is_given_a_name() {
        let name = |url: &str| url.parse::<Endpoint>().unwrap().name;
        assert_eq!(name("unix:///var/run/docker.sock"), "local");
        assert_eq!(name("unix:///srv/h1/docker.sock"), "h1");
        assert_eq!(name("ssh://deploy@box-1:2222"), "box-1");
        assert_eq!(name("edge=tcp://192.0.2.1:2376"), "edge");
    }

    #[test]
    fn nothing_in_a_url_reaches_a_shell() {
        for url in [
            "box",
            "ssh://box/a;b",
            "ssh://box/$(a)",
            "ssh://me:password@box",
            "ftp://box",
        ] {
            assert!(url.parse::<Endpoint>().is_err(), "{url}");
        }
    }
}
