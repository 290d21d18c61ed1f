//! SHA-256 as text, which is how packages and image layers are named.

use std::fmt::Write;

use anyhow::{Result, anyhow};
use ring::rand::{SystemRandom, generate};

/// One of random bytes, for a token.
pub fn secret() -> Result<String> {
    let random = generate::<[u8; 32]>(&SystemRandom::new());
    let random = random.map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(sha256(&random.expose()))
}

pub fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}
