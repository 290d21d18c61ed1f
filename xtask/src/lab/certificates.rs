//! The lab's certificate authorities, and the keys that its servers and clients use.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::Result;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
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

pub const DOCKER_CA: &str = "docker-tls/ca.pem";
pub const DOCKER_SERVER: &str = "docker-tls/server-cert.pem";
pub const DOCKER_SERVER_KEY: &str = "docker-tls/server-key.pem";

pub fn issue(home: &Home) -> Result<()> {
    let ca = Authority::create(home, "lab-ca", CA)?;
    // Kept so that tests can sign certificates for clients and webhooks.
    home.write("ca.key", ca.issuer.key().serialize_pem())?;
    let names = ["localhost", "127.0.0.1", isolation::ADDRESS];
    ca.sign(&names, ServerAuth, SERVER, SERVER_KEY)?;

    let accounts = KeyPair::generate()?;
    home.write(ACCOUNT_KEY, accounts.serialize_pem())?;
    home.write(ACCOUNT_PUBLIC_KEY, accounts.public_key_pem())?;
    Ok(())
}

/// The client's files have the names that Docker looks for in `DOCKER_CERT_PATH`.
pub fn issue_for_docker(home: &Home, engine: Ipv4Addr) -> Result<()> {
    fs::create_dir(home.join("docker-tls"))?;
    let ca = Authority::create(home, "lab-docker-ca", DOCKER_CA)?;
    let engine = engine.to_string();
    ca.sign(&[&engine], ServerAuth, DOCKER_SERVER, DOCKER_SERVER_KEY)?;
    ca.sign(&[], ClientAuth, "docker-tls/cert.pem", "docker-tls/key.pem")
}

struct Authority<'a> {
    home: &'a Home,
    issuer: Issuer<'static, KeyPair>,
}

impl<'a> Authority<'a> {
    fn create(home: &'a Home, name: &str, file: &str) -> Result<Self> {
        let key = KeyPair::generate()?;
        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, name);
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        home.write(file, ca.self_signed(&key)?.pem())?;
        let issuer = Issuer::new(ca, key);
        Ok(Self { home, issuer })
    }

    fn sign(
        &self,
        names: &[&str],
        purpose: ExtendedKeyUsagePurpose,
        file: &str,
        key_file: &str,
    ) -> Result<()> {
        let key = KeyPair::generate()?;
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let mut leaf = CertificateParams::new(names)?;
        leaf.distinguished_name.push(DnType::CommonName, "lab");
        leaf.extended_key_usages = vec![purpose];
        leaf.use_authority_key_identifier_extension = true;
        let certificate = leaf.signed_by(&key, &self.issuer)?;
        self.home.write(file, certificate.pem())?;
        self.home.write(key_file, key.serialize_pem()).map(drop)
    }
}
