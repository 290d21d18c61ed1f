//! The lab's certificate authority, and the keys that its API servers use.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::home::Home;
use super::isolation;

pub const CA: &str = "ca.crt";
pub const SERVER: &str = "server.crt";
pub const SERVER_KEY: &str = "server.key";
pub const ACCOUNT_KEY: &str = "accounts.key";
pub const ACCOUNT_PUBLIC_KEY: &str = "accounts.pub";

pub fn issue(home: &Home) -> Result<()> {
    let ca_key = KeyPair::generate()?;
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "lab-ca");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    home.write(CA, ca.self_signed(&ca_key)?.pem())?;
    // Kept so that tests can sign certificates for clients and webhooks.
    home.write("ca.key", ca_key.serialize_pem())?;

    let key = KeyPair::generate()?;
    let names = ["localhost", "127.0.0.1", isolation::ADDRESS].map(String::from);
    let mut server = CertificateParams::new(names)?;
    server.distinguished_name.push(DnType::CommonName, "lab");
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;
    let certificate = server.signed_by(&key, &Issuer::new(ca, ca_key))?;
    home.write(SERVER, certificate.pem())?;
    home.write(SERVER_KEY, key.serialize_pem())?;

    let accounts = KeyPair::generate()?;
    home.write(ACCOUNT_KEY, accounts.serialize_pem())?;
    home.write(ACCOUNT_PUBLIC_KEY, accounts.public_key_pem())?;
    Ok(())
}
