//! Client certificates, in the forms that clusters hand out.

#![expect(
    clippy::redundant_closure_for_method_calls,
    reason = "the methods of yasna's reader are tied to one lifetime"
)]

use std::fs;

use rcgen::{CertificateParams, DnType, Issuer, KeyPair, SigningKey};
use serde_json::json;
use yasna::{construct_der, parse_der};

use super::{CONFIG, credentials, status_with, wrapped};
use crate::access::Access;
use crate::scene::{Scene, lab};
use crate::stock::flags;

fn authority_key() -> KeyPair {
    KeyPair::from_pem(&fs::read_to_string(lab().join("ca.key")).unwrap()).unwrap()
}

/// For an administrator.
fn certificate(key: &KeyPair) -> Vec<u8> {
    let [mut authority, mut client] = [(); 2].map(|()| CertificateParams::default());
    (authority.distinguished_name).push(DnType::CommonName, "lab-ca");
    (client.distinguished_name).push(DnType::OrganizationName, "system:masters");
    let signed = client.signed_by(key, &Issuer::new(authority, authority_key()));
    signed.unwrap().der().to_vec()
}

fn fields(sequence: &[u8]) -> Vec<Vec<u8>> {
    parse_der(sequence, |it| {
        it.collect_sequence_of(|field| field.read_der())
    })
    .unwrap()
}

/// Without the field that names the version, and without extensions.
fn in_version_1(certificate: &[u8]) -> Vec<u8> {
    let sequence = |fields: &[Vec<u8>]| {
        construct_der(|it| {
            it.write_sequence(|it| {
                for field in fields {
                    it.next().write_der(field);
                }
            });
        })
    };
    let parts = fields(certificate);
    let body = sequence(&fields(&parts[0])[1..7]);
    let signature = authority_key().sign(&body).unwrap();
    let signature = construct_der(|it| it.write_bitvec_bytes(&signature, 8 * signature.len()));
    sequence(&[body, parts[1].clone(), signature])
}

fn pem(label: &str, der: &[u8]) -> String {
    format!(
        "-----BEGIN {label}-----\n{}-----END {label}-----\n",
        wrapped(der)
    )
}

#[test]
fn a_client_certificate_logs_in_from_files_or_from_a_plugin() {
    let (scene, key) = (Scene::on("c2"), KeyPair::generate().unwrap());
    let certificate = pem("CERTIFICATE", &certificate(&key));
    fs::write(scene.folder().join("client.crt"), &certificate).unwrap();
    fs::write(scene.folder().join("client.key"), key.serialize_pem()).unwrap();
    let mut access = Access::to(&scene);
    access.user = json!({"client-certificate": "client.crt", "client-key": "client.key"});
    access.save(&scene, "config");
    scene.apply_with(&flags("info"), CONFIG);

    let status =
        json!({"clientCertificateData": certificate, "clientKeyData": key.serialize_pem()});
    let step = format!("printf %s '{}'", json!({"status": status}));
    access.user = credentials::scripted_user(&scene, &[step]);
    status_with(&scene, &access).succeeds();
}

#[test]
fn a_certificate_of_version_1_logs_in_with_a_key_as_openssl_ecparam_writes_it() {
    let (scene, key) = (Scene::on("c2"), KeyPair::generate().unwrap());
    let pkcs8 = fields(&key.serialize_der());
    let curve = pem("EC PARAMETERS", &fields(&pkcs8[1])[1]);
    let sec1 = parse_der(&pkcs8[2], |it| it.read_bytes()).unwrap();
    let mut access = Access::to(&scene);
    access.user = json!({
        "client-certificate-data": wrapped(pem("CERTIFICATE", &in_version_1(&certificate(&key)))),
        "client-key-data": wrapped(curve + &pem("EC PRIVATE KEY", &sec1)),
    });
    status_with(&scene, &access).succeeds();
}

#[test]
fn a_key_that_is_missing_unusable_or_another_is_named_as_the_cause() {
    let scene = Scene::without_namespace("c2");
    let [own, other] = [(); 2].map(|()| KeyPair::generate().unwrap());
    let mut access = Access::to(&scene);
    access.user =
        json!({"client-certificate-data": wrapped(pem("CERTIFICATE", &certificate(&own)))});
    for (key, cause) in [
        (String::new(), "has no client-key"),
        (pem("ENCRYPTED PRIVATE KEY", b"sealed"), "with no password"),
        (other.serialize_pem(), "is not that of its certificate"),
    ] {
        access.user["client-key-data"] = json!(wrapped(key));
        status_with(&scene, &access).exits(1).says(cause);
    }
}
