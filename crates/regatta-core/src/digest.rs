//! Digests of values, equal exactly when the values are.
//!
//! Release records store these, so the encoding below is part of their format.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// The first 96 bits of a BLAKE3 hash. A record holds three for each object, so they are short.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 12]);

impl Digest {
    pub fn of(value: &Value) -> Self {
        Digester::default().json(value).finish()
    }

    /// Of a file's content.
    pub fn of_bytes(content: &[u8]) -> Self {
        let mut bytes = [0; 12];
        bytes.copy_from_slice(&blake3::hash(content).as_bytes()[..12]);
        Self(bytes)
    }

    /// Enough to tell versions apart by eye.
    pub fn short(self) -> String {
        self.to_string()[..8].to_owned()
    }

    fn number(self) -> u128 {
        self.0
            .iter()
            .fold(0, |sum, &byte| sum << 8 | u128::from(byte))
    }
}

/// Collects parts into a digest. Every part is delimited, so no two sequences look alike.
#[derive(Default)]
pub struct Digester(Vec<u8>);

impl Digester {
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.tagged(b's', text.len()).0.extend(text.as_bytes());
        self
    }

    pub fn digest(&mut self, digest: Digest) -> &mut Self {
        self.0.push(b'd');
        self.0.extend(digest.0);
        self
    }

    pub fn json(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.tagged(b'z', 0),
            Value::Bool(flag) => self.tagged(b'b', usize::from(*flag)),
            Value::Number(number) => self.tagged(b'n', 0).text(&number.to_string()),
            Value::String(text) => self.text(text),
            Value::Array(items) => items
                .iter()
                .fold(self.tagged(b'a', items.len()), Self::json),
            // `serde_json` keeps keys sorted, which a test below holds it to.
            Value::Object(fields) => fields
                .iter()
                .fold(self.tagged(b'o', fields.len()), |this, (key, value)| {
                    this.text(key).json(value)
                }),
        }
    }

    pub fn finish(&self) -> Digest {
        Digest::of_bytes(&self.0)
    }

    fn tagged(&mut self, tag: u8, count: usize) -> &mut Self {
        self.0.push(tag);
        self.0.extend((count as u64).to_le_bytes());
        self
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:024x}", self.number())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let number = u128::from_str_radix(&text, 16).map_err(de::Error::custom)?;
        let mut bytes = [0; 12];
        bytes.copy_from_slice(&number.to_be_bytes()[4..]);
        Ok(Self(bytes))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_order_of_keys_does_not_matter() {
        let read = |text| Digest::of(&serde_json::from_str(text).unwrap());
        assert_eq!(read(r#"{"a":1,"b":2}"#), read(r#"{"b":2,"a":1}"#));
    }

    #[test]
    fn values_that_concatenate_alike_differ() {
        assert_ne!(
            Digest::of(&json!(["ab", "c"])),
            Digest::of(&json!(["a", "bc"]))
        );
        assert_ne!(Digest::of(&json!([[1], 2])), Digest::of(&json!([[1, 2]])));
        assert_ne!(Digest::of(&json!("1")), Digest::of(&json!(1)));
    }

    #[test]
    fn a_digest_survives_json() {
        let digest = Digest::of(&json!({"a": null}));
        assert_eq!(
            serde_json::from_value::<Digest>(json!(digest)).unwrap(),
            digest
        );
    }
}
