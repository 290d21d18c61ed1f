//! Keeps secret values out of everything that a person or a log can read.

mod by_line;
mod lingering;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::desired::Desired;
use crate::object::{Object, entries, text};
use crate::path::{FieldPath, plain};

pub const HIDDEN: &str = "(hidden)";

/// A shorter value is hidden in its Secret but not searched for elsewhere: `1` is everywhere.
const SHORTEST: usize = 4;
/// A shorter value counts only as a whole word, so that `test` leaves `latest` alone.
const SHORTEST_INSIDE_A_WORD: usize = 8;
const SHORTEST_TOKEN: usize = 16;
/// Only the start of a value is indexed, so that large Secrets cost little memory.
const INDEXED: usize = 32;

const LOG_LINES: usize = 10;
const LONGEST_LOG_LINE: usize = 1000;
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const SECRET_WORDS: [&str; 7] = [
    "PASS",
    "PWD",
    "_PW",
    "SECRET",
    "TOKEN",
    "CREDENTIAL",
    "SALT",
];

/// Whether a variable's name suggests that its value is a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_uppercase();
    let is_a_key = |word: &str| word.ends_with("KEY") || word.ends_with("KEYS");
    let suggests_one = SECRET_WORDS.iter().any(|word| name.contains(word))
        || name.split(|c: char| !c.is_ascii_alphabetic()).any(is_a_key);
    // `PASSWORD_FILE` only says where the secret is, and `PWD` is the working folder.
    suggests_one && !name.ends_with("_FILE") && name != "PWD"
}

/// A secret input. It can be neither printed nor serialized.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether any text in `values` has it, also inside base64.
    pub fn is_in<'a>(&self, values: impl IntoIterator<Item = &'a Value>) -> bool {
        let mut mask = Mask::default();
        mask.add(self);
        values.into_iter().any(|value| mask.finds(value))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

/// The secret values of a release, in each spelling in which they may turn up.
#[derive(Default)]
pub struct Mask {
    values: BTreeSet<String>,
    /// What those are spellings of.
    originals: BTreeSet<String>,
    /// Words that are printed anyway. Hiding `web` in every name would only point at the value.
    public: BTreeSet<String>,
    index: OnceLock<Option<(AhoCorasick, Vec<String>)>>,
    later: OnceLock<Later>,
}

/// The part of a [`Mask`] that can still grow once a plan has it: values that turn up in the run.
#[derive(Clone, Default)]
pub struct Later(Arc<Mutex<Mask>>);

impl Later {
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Mask) -> T) -> T {
        edit(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Mask {
    pub fn of(desired: &Desired) -> Self {
        let mut mask = Self::default();
        mask.public.extend(["true", "false"].map(str::to_owned));
        for object in &desired.objects {
            mask.public
                .extend([object.id.name.clone(), object.id.namespace.clone()]);
        }
        let services = desired.objects.iter().filter(|it| it.id.is_compose());
        // The password of many a database is the name of its image.
        let images = services.flat_map(|service| text(&service.body()["image"]).split(['/', ':']));
        mask.public.extend(images.map(str::to_owned));
        mask.learn_release(desired);
        mask
    }

    /// Adds the secret values of a source, or of a stored revision.
    pub fn learn_release(&mut self, desired: &Desired) {
        for object in desired.objects.iter().chain(&desired.hooks) {
            if object.id.is_compose() {
                self.learn_service(object.body());
            } else if object.id.is_secret() {
                self.learn(object.written_data().as_ref().unwrap_or(object).body());
            }
        }
        self.extend(&desired.secrets);
    }

    pub fn add(&mut self, secret: &Secret) {
        self.add_encoded(&BASE64_STANDARD.encode(secret.expose()));
    }

    /// Adds each text and number in `value`.
    pub fn add_all(&mut self, value: &Value) {
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::Array(items) => items.iter().for_each(|item| self.add_all(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.add_all(field)),
            Value::Number(_) | Value::String(_) => self.add(&Secret::new(plain(value))),
        }
    }

    pub fn later(&self) -> Later {
        let with_the_same_words = || Self {
            public: self.public.clone(),
            ..Self::default()
        };
        let later = || Later(Arc::new(Mutex::new(with_the_same_words())));
        self.later.get_or_init(later).clone()
    }

    /// Adds the values of a Secret, declared or live.
    pub fn learn(&mut self, secret: &Value) {
        for (_, encoded) in entries(&secret["data"]) {
            self.add_encoded(text(encoded));
        }
    }

    /// Adds a Compose service's secrets, and those of its variables that look like secrets. All
    /// variables are hidden where they are declared, but most are words that a log needs.
    pub fn learn_service(&mut self, service: &Value) {
        for (_, file) in entries(&service["files"]).filter(|(_, file)| file["secret"] == true) {
            self.add_encoded(text(&file["content"]));
        }
        let sections = [
            &service["environment"],
            &service["x-pre_deploy"]["environment"],
            &service["variables"],
        ];
        for (name, value) in sections.into_iter().flat_map(entries) {
            let value = text(value);
            let login = value
                .split_once("://")
                .and_then(|(_, rest)| rest.rsplit_once('@')?.0.split_once(':'));
            if is_secret_name(name) || looks_secret(value) {
                self.add_encoded(&BASE64_STANDARD.encode(value));
            }
            if let Some((_, password)) = login {
                self.add_encoded(&BASE64_STANDARD.encode(password));
            }
        }
    }

    fn add_encoded(&mut self, encoded: &str) {
        self.index.take();
        let encoded = encoded.replace(['\r', '\n'], "");
        let bytes = BASE64_STANDARD
            .decode(&encoded)
            .unwrap_or_else(|_| encoded.clone().into());
        let decoded = String::from_utf8_lossy(&bytes);
        let value = decoded.trim();
        if value.len() >= SHORTEST && !self.public.contains(value) {
            let quoted = Value::from(value).to_string();
            let escaped = quoted[1..quoted.len() - 1].to_owned();
            let in_a_url = utf8_percent_encode(value, RESERVED_IN_URLS).to_string();
            let as_go_escapes = (escaped.replace('&', r"\u0026"))
                .replace('<', r"\u003c")
                .replace('>', r"\u003e");
            self.values
                .extend([value.to_owned(), escaped, as_go_escapes, encoded, in_a_url]);
            self.values.extend(inside_base64(value));
            self.originals.insert(value.to_owned());
            // A key that is pasted into another text gets indented there.
            let lines = value
                .lines()
                .map(str::trim)
                .filter(|line| line.len() >= SHORTEST_INSIDE_A_WORD && !line.contains(' '));
            self.values.extend(lines.map(str::to_owned));
        }
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let spans = self.spans(text);
        if spans.is_empty() {
            return text.into();
        }
        let (mut masked, mut copied) = (String::new(), 0);
        for span in spans {
            if span.start >= copied {
                masked.extend([&text[copied..span.start], HIDDEN]);
            }
            copied = copied.max(span.end);
        }
        (masked + &text[copied..]).into()
    }

    /// The end of a log. It is masked before it is cut, which could leave part of a value that
    /// spans lines.
    pub fn last_lines(&self, log: &str) -> Vec<String> {
        let log = self.text(log);
        let mut lines: Vec<&str> = log.lines().collect();
        // Each restart of a container prints the same again.
        lines.dedup();
        lines[lines.len().saturating_sub(LOG_LINES)..]
            .iter()
            .map(|line| line[..line.floor_char_boundary(LONGEST_LOG_LINE)].to_owned())
            .collect()
    }

    /// Whether any text in `value` has a secret, also inside base64.
    pub fn finds(&self, value: &Value) -> bool {
        any_text(value, &mut |text| !self.spans(text).is_empty())
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(masked) = self.text(text) {
                    *text = masked;
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.value(field)),
            _ => {}
        }
    }

    /// An object as it may be shown.
    pub fn object(&self, object: &Object) -> Value {
        let mut body = object.placed_body();
        let fields = ["*.*", "x-pre_deploy.environment.*", "files.*.content"];
        let paths = fields
            .iter()
            .filter_map(|field| field.parse::<FieldPath>().ok());
        for path in paths
            .flat_map(|path| path.matches(object.body()))
            .filter(|path| object.hides(path))
        {
            path.set(&mut body, HIDDEN.into());
        }
        self.value(&mut body);
        body
    }

    fn spans(&self, text: &str) -> Vec<Range<usize>> {
        let index = self.index.get_or_init(|| {
            let values = self.values.iter().cloned().collect::<Vec<_>>();
            let starts = values
                .iter()
                .map(|value| &value.as_bytes()[..value.len().min(INDEXED)]);
            Some((AhoCorasick::new(starts).ok()?, values))
        });
        let Some((searcher, values)) = index else {
            // Without an index nothing can be told to be safe.
            return std::iter::once(0..text.len()).collect();
        };
        let in_a_word = |span: &Range<usize>| {
            text[..span.start].ends_with(char::is_alphanumeric)
                || text[span.end..].starts_with(char::is_alphanumeric)
        };
        let mut spans: Vec<_> = searcher
            .find_overlapping_iter(text)
            .map(|found| (found.start(), &values[found.pattern()]))
            .filter(|(start, value)| text.as_bytes()[*start..].starts_with(value.as_bytes()))
            .map(|(start, value)| start..start + value.len())
            .filter(|span| span.len() >= SHORTEST_INSIDE_A_WORD || !in_a_word(span))
            .collect();
        if let Some(later) = self.later.get() {
            spans.extend(later.edit(|mask| mask.spans(text)));
        }
        spans.sort_by_key(|span| span.start);
        spans
    }
}

/// Whether `holds` for a text or a number in `value`, or for what one is the base64 of.
fn any_text(value: &Value, holds: &mut impl FnMut(&str) -> bool) -> bool {
    match value {
        Value::String(text) => {
            let decoded = BASE64_STANDARD.decode(text).unwrap_or_default();
            holds(text) || holds(&String::from_utf8_lossy(&decoded))
        }
        Value::Array(items) => items.iter().any(|item| any_text(item, holds)),
        Value::Object(fields) => fields.values().any(|field| any_text(field, holds)),
        other => holds(&other.to_string()),
    }
}

/// How `value` reads inside the base64 of a longer text, at each of the three positions that it can
/// have. The characters at its ends also depend on its neighbours, and are left out.
fn inside_base64(value: &str) -> impl Iterator<Item = String> {
    let spelling = |offset: usize| {
        let encoded = BASE64_STANDARD.encode([&b"  "[..offset], value.as_bytes()].concat());
        encoded[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6].to_owned()
    };
    (0..3)
        .map(spelling)
        .filter(|it| it.len() >= SHORTEST_INSIDE_A_WORD)
}

impl<'a> Extend<&'a Secret> for Mask {
    fn extend<I: IntoIterator<Item = &'a Secret>>(&mut self, secrets: I) {
        for secret in secrets {
            self.add(secret);
        }
    }
}

/// A long run of letters and digits, or a connection string with a `password=` in it.
fn looks_secret(value: &str) -> bool {
    let is_a_token = value.len() >= SHORTEST_TOKEN
        && value.contains(|c: char| c.is_ascii_digit())
        && !value.contains([' ', '.', ':', ','])
        && !value.starts_with('/');
    let mut settings = value
        .split([' ', ';', '&', '?'])
        .filter_map(|part| part.split_once('='));
    is_a_token || settings.any(|(name, _)| is_secret_name(name))
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Mask")
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;
    use crate::desired::tests::desired;
    use crate::object::tests::object;

    pub(crate) fn mask(values: &Value) -> Mask {
        Mask::of(&desired(vec![object(
            "v1",
            "Secret",
            "db",
            json!({"stringData": values}),
        )]))
    }

    #[test]
    fn a_value_is_hidden_plain_encoded_and_escaped() {
        let mask = mask(&json!({"a": "hunter2", "b": "line one\nline \"two\"\n"}));
        assert_eq!(mask.text("pg://me:hunter2@db"), "pg://me:(hidden)@db");
        assert_eq!(mask.text("got aHVudGVyMg== here"), "got (hidden) here");
        assert_eq!(mask.text(r#"bad: line one\nline \"two\""#), "bad: (hidden)");
    }

    #[test]
    fn a_value_is_hidden_when_indented_or_in_a_url() {
        let mask = mask(
            &json!({"key": "-----BEGIN KEY-----\nMIIEvQIBADANBg\nkqhkiG9w0B\n", "b": "S3cr/p@ss"}),
        );
        assert_eq!(
            mask.text("  MIIEvQIBADANBg\n  kqhkiG9w0B"),
            "  (hidden)\n  (hidden)"
        );
        assert_eq!(mask.text("pg://me:S3cr%2Fp%40ss@db"), "pg://me:(hidden)@db");
    }

    #[test]
    fn overlapping_values_leave_no_remainder() {
        let mask = mask(&json!({"a": "abcdefgh12", "b": "gh12345678"}));
        assert_eq!(mask.text("<abcdefgh12345678>"), "<(hidden)>");
    }

    #[test]
    fn a_name_that_only_resembles_a_secret_is_none() {
        let names = [
            "db_password",
            "APIKEY",
            "KEY_2",
            "KEYCLOAK_URL",
            "TOKEN_FILE",
            "PWD",
        ];
        assert_eq!(
            names.map(is_secret_name),
            [true, true, true, false, false, false]
        );
    }

    #[test]
    fn a_variable_is_secret_by_its_value_too() {
        assert!(
            looks_secret("sk_live_4eC39HqLyjWDarjt") && looks_secret("host=db password=hunter2")
        );
        assert!(!looks_secret("shop-2.example.com") && !looks_secret("/var/lib/postgresql/16"));
    }

    #[test]
    fn ordinary_words_stay_readable() {
        let mask = mask(&json!({"a": "test", "b": "true", "c": "shop", "d": "1"}));
        assert_eq!(
            mask.text("shop/web:latest true 1"),
            "shop/web:latest true 1"
        );
    }

    #[test]
    fn a_secret_shows_its_keys_and_none_of_its_values() {
        let secret = object("v1", "Secret", "db", json!({"stringData": {"pin": "1"}}));
        assert_eq!(
            Mask::default().object(&secret)["data"],
            json!({"pin": HIDDEN})
        );
    }

    #[test]
    fn a_secret_is_found_in_what_templates_make_of_it() {
        let (mut mask, value) = (Mask::default(), r#"new&pa"ss/word2"#);
        mask.add(&Secret::new(value));
        assert_eq!(
            mask.text(r#"{"p":"new\u0026pa\"ss/word2"}"#),
            r#"{"p":"(hidden)"}"#
        );
        for user in ["u:", "us:", "use:"] {
            let shown = mask
                .text(&BASE64_STANDARD.encode(format!("{user}{value}@")))
                .into_owned();
            assert!(
                shown.len() <= HIDDEN.len() + 12 && shown.contains(HIDDEN),
                "{shown}"
            );
        }
    }
}
