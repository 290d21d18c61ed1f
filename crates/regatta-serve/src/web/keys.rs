//! The tokens that let people in, and the secret that webhooks are signed with.

use std::io::{self, Write};
use std::path::Path;
use std::{env, fs};

use regatta_core::mask::Secret;
use regatta_core::{Error, Result};
use ring::digest::{SHA256, digest};
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use serde::Serialize;
use subtle::ConstantTimeEq;

const TOKEN: &str = "REGATTA_TOKEN";
const READ_TOKEN: &str = "REGATTA_READ_TOKEN";
pub(super) const WEBHOOK_SECRET: &str = "REGATTA_WEBHOOK_SECRET";
/// A shorter key is used, with a warning.
const SHORTEST_SAFE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Role {
    Operator,
    Reader,
}

pub struct Keys {
    operator: Key,
    reader: Key,
    pub(super) webhook: Option<Key>,
}

pub(super) struct Key(Secret);

impl Keys {
    /// Takes each token from the environment, or else from its file in `state_dir`, which the first
    /// start makes.
    pub fn obtain(state_dir: &Path) -> Result<Self> {
        Self::of(state_dir, |name| {
            env::var_os(name).map(|value| value.to_string_lossy().into_owned())
        })
    }

    pub(super) fn of(state_dir: &Path, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        // An empty key would let everyone in, so it counts as none.
        let given = |name| variable(name).filter(|value| !value.trim().is_empty());
        let token = |name, file: &str, what: &str| {
            if let Some(value) = given(name) {
                return Key::token(&value, name);
            }
            let path = state_dir.join(file);
            let value = read_or_make(&path).map_err(|error| {
                Error::new(format!("cannot use {}: {error}", path.display())).hint(format!(
                    "remove it, choose another --state-dir, or set {name}"
                ))
            })?;
            tracing::info!(file = %path.display(), "the {what} is in a file");
            Key::token(&value, &path.display().to_string())
        };
        let keys = Self {
            operator: token(TOKEN, "token", "token")?,
            reader: token(READ_TOKEN, "read-token", "read-only token")?,
            webhook: given(WEBHOOK_SECRET).map(|value| Key::new(&value, WEBHOOK_SECRET)),
        };
        if keys.operator.is(keys.reader.bytes()) {
            return Err(Error::usage("the read-only token is the same as the token")
                .hint(format!("give {READ_TOKEN} another value than {TOKEN}")));
        }
        Ok(keys)
    }

    pub(super) fn tokens(&self) -> [(Role, &Key); 2] {
        [
            (Role::Operator, &self.operator),
            (Role::Reader, &self.reader),
        ]
    }

    pub(super) fn find(&self, token: &str) -> Option<(Role, &Key)> {
        let mut tokens = self.tokens().into_iter();
        tokens.find(|(_, key)| key.is(token.trim().as_bytes()))
    }
}

impl Key {
    fn new(value: &str, origin: &str) -> Self {
        // Editors and `echo` leave these around a value.
        let value = value.trim_start_matches('\u{feff}').trim();
        if (1..SHORTEST_SAFE).contains(&value.len()) {
            tracing::warn!("{origin} is under {SHORTEST_SAFE} characters, and could be guessed");
        }
        Self(Secret::new(value))
    }

    fn token(value: &str, origin: &str) -> Result<Self> {
        let key = Self::new(value, origin);
        if key.bytes().is_empty() || !key.bytes().iter().all(u8::is_ascii_graphic) {
            let message = format!("{origin} does not hold a token that fits in an HTTP header");
            return Err(Error::usage(message)
                .hint("use ASCII without spaces, such as the output of `openssl rand -hex 32`"));
        }
        Ok(key)
    }

    /// Compares digests, so that the time taken tells neither the key nor its length.
    pub fn is(&self, offered: &[u8]) -> bool {
        let (own, offered) = (digest(&SHA256, self.bytes()), digest(&SHA256, offered));
        own.as_ref().ct_eq(offered.as_ref()).into()
    }

    pub fn signer(&self) -> Signer {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.bytes());
        Signer(hmac::Context::with_key(&key))
    }

    fn bytes(&self) -> &[u8] {
        self.0.expose().as_bytes()
    }
}

/// An HMAC-SHA256 of what it has been given so far.
pub(super) struct Signer(hmac::Context);

impl Signer {
    pub fn over(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.update(bytes.as_ref());
        self
    }

    pub fn hex(self) -> String {
        hex::encode(self.0.sign())
    }

    /// In constant time.
    pub fn confirms(self, signature: &str) -> bool {
        hex::decode(signature).is_ok_and(|offered| self.0.sign().as_ref().ct_eq(&offered).into())
    }
}

fn read_or_make(path: &Path) -> io::Result<String> {
    if !path.try_exists()? {
        make(path)?;
    }
    // Its group may: Kubernetes opens the files of a volume to the pod's `fsGroup`.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path)?) & 0o006 != 0 {
        return Err(io::Error::other("it is open to every user of this machine"));
    }
    fs::read_to_string(path)
}

/// The file has mode 0600 from the start, and appears whole or not at all.
fn make(path: &Path) -> io::Result<()> {
    let random = generate::<[u8; 32]>(&SystemRandom::new());
    let random = random.map_err(|_| io::Error::other("the system has no random numbers"))?;
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", hex::encode(random.expose()))?;
    file.as_file().sync_all()?;
    match file
        .persist_noclobber(path)
        .map_err(|failure| failure.error)
    {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn obtain(folder: &Path, variables: &[(&str, &str)]) -> Result<Keys> {
        Keys::of(folder, |name| {
            let found = variables.iter().find(|(key, _)| *key == name);
            found.map(|(_, value)| (*value).to_owned())
        })
    }

    fn role(keys: &Keys, token: &str) -> Option<Role> {
        keys.find(token).map(|(role, _)| role)
    }

    #[test]
    fn tokens_are_made_once_and_only_their_owner_can_read_them() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("state");
        obtain(&folder, &[]).unwrap();
        let made = [("token", Role::Operator), ("read-token", Role::Reader)]
            .map(|(file, role)| (file, fs::read_to_string(folder.join(file)).unwrap(), role));

        let again = obtain(&folder, &[]).unwrap();
        for (file, token, expected) in made {
            let permissions = fs::metadata(folder.join(file)).unwrap().permissions();
            assert_eq!(permissions.mode() & 0o777, 0o600);
            assert_eq!(role(&again, &token), Some(expected));
        }
    }

    #[test]
    fn a_given_token_is_not_written_down_and_loses_its_line_end() {
        let folder = tempfile::tempdir().unwrap();
        let keys = obtain(folder.path(), &[(TOKEN, "\u{feff}given\r\n")]).unwrap();
        assert_eq!(role(&keys, "given"), Some(Role::Operator));
        assert_eq!(role(&keys, "give"), None);
        assert!(!folder.path().join("token").exists());
    }

    #[test]
    fn empty_keys_let_nobody_in() {
        let folder = tempfile::tempdir().unwrap();
        let keys = obtain(folder.path(), &[(TOKEN, ""), (WEBHOOK_SECRET, " ")]).unwrap();
        assert_eq!(role(&keys, ""), None);
        assert!(keys.webhook.is_none());

        fs::write(folder.path().join("token"), "\n").unwrap();
        assert!(obtain(folder.path(), &[]).is_err());
    }

    #[test]
    fn unusable_tokens_are_refused_without_being_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let same = [(TOKEN, "sesame"), (READ_TOKEN, "sesame")];
        for variables in [&same[..], &[(TOKEN, "open sesame")]] {
            let error = obtain(folder.path(), variables).err().unwrap();
            assert!(!format!("{error:?}").contains("sesame"), "{error}");
        }
    }

    #[test]
    fn a_token_that_everyone_can_read_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        obtain(folder.path(), &[]).unwrap();
        let open = fs::Permissions::from_mode(0o644);
        fs::set_permissions(folder.path().join("token"), open).unwrap();
        let error = obtain(folder.path(), &[]).err().unwrap();
        assert!(error.to_string().contains("open to every user"), "{error}");
    }
}
