//! Whom a connection trusts, and the client certificate that it shows.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube_client::Config;
use kube_client::client::ConfigExt;
use kube_client::config::AuthInfo;
use regatta_core::{Error, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys};
use secrecy::ExposeSecret;

/// Both in PEM.
#[derive(Clone, PartialEq)]
pub struct KeyPair {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl KeyPair {
    pub fn of(user: &AuthInfo) -> Result<Option<Self>> {
        let data = user.client_certificate_data.as_deref();
        let file = user.client_certificate.as_deref();
        let Some(certificate) = load("client-certificate", data, file)? else {
            return Ok(None);
        };
        let data = user
            .client_key_data
            .as_ref()
            .map(ExposeSecret::expose_secret);
        let key = load("client-key", data, user.client_key.as_deref())?
            .ok_or_else(|| unusable("the client certificate has no client-key"))?;
        Ok(Some(Self { certificate, key }))
    }
}

pub fn settings(config: &Config, key_pair: Option<&KeyPair>) -> Result<ClientConfig> {
    // The library would run the plugin again, and it refuses certificates of X.509 version 1.
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut tls =
        (anonymous.rustls_client_config()).map_err(|error| unusable(&error.to_string()))?;
    let Some(KeyPair { certificate, key }) = key_pair else {
        return Ok(tls);
    };

    let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>();
    let chain = (chain.ok().filter(|chain| !chain.is_empty()))
        .ok_or_else(|| unusable("the client certificate is not in PEM"))?;
    let keys = tls.crypto_provider().key_provider;
    let key = (PrivateKeyDer::from_pem_slice(key).ok())
        .and_then(|key| keys.load_private_key(key).ok())
        .ok_or_else(|| {
            Error::new("cannot set up TLS: the client's key cannot be used").hint(
                "use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519, in PEM and with no password",
            )
        })?;
    let identity = CertifiedKey::new(chain, key);
    // All else about the certificate is for the server to judge.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(unusable("the client's key is not that of its certificate"));
    }
    tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    Ok(tls)
}

fn load(field: &str, data: Option<&str>, file: Option<&str>) -> Result<Option<Vec<u8>>> {
    let decode = |data| {
        (BASE64_STANDARD.decode(data)).map_err(|_| unusable(&format!("{field}-data is not base64")))
    };
    let read = |file| {
        std::fs::read(file)
            .map_err(|error| unusable(&format!("cannot read the {field} {file}: {error}")))
    };
    data.map(decode).or_else(|| file.map(read)).transpose()
}

fn unusable(reason: &str) -> Error {
    Error::new(format!("cannot set up TLS: {reason}"))
        .hint("check the certificates in the kubeconfig")
}
