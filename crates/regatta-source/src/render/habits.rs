//! Tells from a template's text whether it can render differently from equal inputs.

use std::ops::BitOr;

use serde_json::Value;

/// Sprig's functions that draw on chance, be it for a salt.
const RANDOM: [&str; 18] = [
    "bcrypt",
    "encryptAES",
    "genCA",
    "genCAWithKey",
    "genPrivateKey",
    "genSelfSignedCert",
    "genSelfSignedCertWithKey",
    "genSignedCert",
    "genSignedCertWithKey",
    "htpasswd",
    "randAlpha",
    "randAlphaNum",
    "randAscii",
    "randBytes",
    "randInt",
    "randNumeric",
    "shuffle",
    "uuidv4",
];

/// It errs towards yes: a function in a branch that is never taken counts too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Habits {
    pub reads_cluster: bool,
    pub is_random: bool,
    /// `helm template` cannot be told a revision.
    pub counts_revisions: bool,
}

impl Habits {
    pub fn of_text(template: &str) -> Self {
        let mut habits = Self::default();
        let mut rest = template;
        while let Some((_, after)) = rest.split_once("{{") {
            let action;
            (action, rest) = split_action(after);
            if is_comment(action) {
                continue;
            }
            // `.Values.lookup` and `$lookup` are no functions.
            for word in action.split(|c: char| !(c.is_alphanumeric() || "_.$".contains(c))) {
                habits.reads_cluster |= word == "lookup";
                habits.is_random |= RANDOM.contains(&word);
                habits.counts_revisions |= word.ends_with(".Release.Revision");
            }
        }
        habits
    }

    /// A chart can run any of its values as a template, with `tpl`.
    pub fn of_value(value: &Value) -> Self {
        match value {
            Value::String(text) => Self::of_text(text),
            Value::Array(items) => items.iter().map(Self::of_value).collect(),
            Value::Object(fields) => fields.values().map(Self::of_value).collect(),
            _ => Self::default(),
        }
    }

    pub fn is_repeatable(self) -> bool {
        !self.reads_cluster && !self.is_random
    }
}

/// `text` follows an opening delimiter. Gives the action and what follows its `}}`.
fn split_action(text: &str) -> (&str, &str) {
    let end = action_end(text, "}}");
    end.map_or((text, ""), |end| (&text[..end], &text[end + 2..]))
}

/// Where the action of a Go template ends. A delimiter in a string or a comment does not end it.
pub(crate) fn action_end(text: &str, delimiter: &str) -> Option<usize> {
    if is_comment(text) {
        let comment = text.find("*/")?;
        return Some(comment + text[comment..].find(delimiter)?);
    }
    let (mut quote, mut characters) = (None, text.char_indices());
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (None, _) if text[at..].starts_with(delimiter) => return Some(at),
            (None, '"' | '`' | '\'') => quote = Some(character),
            (Some('"' | '\''), '\\') => drop(characters.next()),
            (Some(open), _) if open == character => quote = None,
            _ => {}
        }
    }
    None
}

fn is_comment(action: &str) -> bool {
    action.trim_start_matches(['-', ' ']).starts_with("/*")
}

impl BitOr for Habits {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            reads_cluster: self.reads_cluster || other.reads_cluster,
            is_random: self.is_random || other.is_random,
            counts_revisions: self.counts_revisions || other.counts_revisions,
        }
    }
}

impl FromIterator<Self> for Habits {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        all.into_iter().fold(Self::default(), BitOr::bitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_counts_and_not_the_word() {
        let prose =
            "# lookup\n{{- /* don't lookup }} */ -}} {{ .Values.lookup | $shuffle }} uuidv4";
        assert!(Habits::of_text(prose).is_repeatable());
        assert!(Habits::of_text(r#"{{ or "}}" (lookup "v1" "Secret" "" "") }}"#).reads_cluster);
        assert!(Habits::of_text("{{ 16|randAlphaNum}}").is_random);
    }
}
