//! The address of a repository, kept apart from the credentials that were written into it.

use std::fmt;
use std::path::Path;

use percent_encoding::percent_decode_str;
use regatta_core::mask::Secret;
use regatta_core::{Error, Result};

const FORMS: &str = "name a folder that exists, or a repository as https://HOST/PATH, \
    ssh://[USER@]HOST/PATH, USER@HOST:PATH or file:///PATH";

/// It prints as Git is given it: without a password or a token.
pub(super) struct Address {
    url: String,
    pub login: Option<Login>,
}

pub(super) struct Login {
    /// The scheme and the host that alone may get it.
    pub server: String,
    /// Some hosts take a token here.
    pub user: Secret,
    pub password: Option<Secret>,
}

impl Address {
    /// Its errors never repeat an address, which may hold a password.
    pub fn parse(written: &str) -> Result<Self> {
        let unclear = || Error::usage("the address of the source is not understood").hint(FORMS);
        let plain = |url: String| Ok(Self { url, login: None });
        if Path::new(written).is_dir() {
            let path = std::path::absolute(written).map_err(|_| unclear())?;
            return plain(path.display().to_string());
        }
        if written.starts_with('-') || written.contains(char::is_control) {
            return Err(unclear());
        }
        let Some((scheme, rest)) = written.split_once("://") else {
            return match written.split_once(':') {
                // `NAME::ADDRESS` would have Git run the program that NAME stands for.
                Some((host, path)) if host.contains('/') || path.starts_with(':') => Err(unclear()),
                Some((host, path)) if !host.contains('@') && path.contains('@') => Err(unclear()),
                Some(_) => plain(written.to_owned()),
                None => Err(Error::usage(format!("{written} does not exist")).hint(FORMS)),
            };
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let port = host.rsplit(']').next().and_then(|it| it.split_once(':'));
        if port.is_some_and(|(_, port)| port.parse::<u16>().is_err()) {
            return Err(
                Error::usage("the port in the repository's address is no number")
                    .hint("correct it, or write a `/` in a password as %2F"),
            );
        }
        let scheme = scheme.to_ascii_lowercase();
        match &*scheme {
            _ if host.starts_with('-') || user.starts_with('-') => Err(unclear()),
            "https" | "http" => {
                let server = format!("{scheme}://{host}");
                Ok(Self {
                    url: format!("{server}{path}"),
                    login: (!user.is_empty()).then(|| Login::new(server, user)),
                })
            }
            "ssh" | "git" | "file" if !user.contains(':') => plain(format!("{scheme}://{rest}")),
            _ => Err(unclear()),
        }
    }

    /// Of the folder that `git clone` would make.
    pub fn name(&self) -> &str {
        let path = self.url.trim_end_matches('/').trim_end_matches(".git");
        let last = path.trim_end_matches('/').rsplit(['/', ':']).next();
        last.filter(|name| !["", ".", ".."].contains(name))
            .unwrap_or("source")
    }
}

impl Login {
    fn new(server: String, written: &str) -> Self {
        let decoded = |text| Secret::new(percent_decode_str(text).decode_utf8_lossy().into_owned());
        let (user, password) = match written.split_once(':') {
            Some((user, password)) => (user, Some(password)),
            None => (written, None),
        };
        Self {
            server,
            user: decoded(user),
            password: password.map(decoded),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_taken_out_of_an_address() {
        let address = Address::parse("https://me:p%2Fss@w@git.example:8443/team/shop.git").unwrap();
        assert_eq!(address.url, "https://git.example:8443/team/shop.git");
        let login = address.login.unwrap();
        assert_eq!(login.server, "https://git.example:8443");
        assert_eq!(login.user.expose(), "me");
        assert_eq!(login.password.unwrap().expose(), "p/ss@w");
    }

    #[test]
    fn the_checkout_is_named_as_a_clone_would_be() {
        for written in [
            "git@git.example:shop.git",
            "ssh://git@[::1]:2222/team/shop/",
            "file:///srv/shop/.git",
        ] {
            assert_eq!(Address::parse(written).unwrap().name(), "shop");
        }
    }

    #[test]
    fn options_programs_and_misplaced_passwords_are_refused_without_being_repeated() {
        for written in [
            "--upload-pack=marker:x",
            "ext::marker",
            "ssh://-oMarker/shop",
            "ssh://me:marker@git.example/shop",
            "https://me:marker/x@git.example/shop",
            "me:marker@git.example/shop",
        ] {
            let error = Address::parse(written).err().expect(written);
            assert!(!error.to_string().contains("marker"), "{error}");
        }
    }
}
