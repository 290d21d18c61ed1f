//! Fetches Kubernetes and the lab's other programs from conda-forge, once for each user.
//!
//! The programs need no other package, so a pinned list does the work of a
//! package manager.

use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::home;
use crate::{digest, process};

const CHANNEL: &str = "https://conda.anaconda.org/conda-forge/linux-64";

struct Package {
    file: &'static str,
    sha256: &'static str,
    programs: &'static [&'static str],
}

/// Packages that are needed together, and share a folder.
pub struct Set(&'static [Package]);

pub const KUBERNETES: Set = Set(&[
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &[
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
        ],
    },
    Package {
        file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
        sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        programs: &["kubelet"],
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
    Package {
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["helm"],
    },
]);

pub const COMPOSE: Set = Set(&[Package {
    file: "docker-compose-5.5.1-hfc2019e_0.conda",
    sha256: "3e0d851dd1a79de75ae7b07d4821179dac2724d870a76b207a6832670bec1bc0",
    programs: &["docker-compose"],
}]);

pub const CADDY: Set = Set(&[Package {
    file: "caddy-2.11.2-hfc2019e_0.conda",
    sha256: "b8bdc235d38389f7cce76b8f75ce36d47e3f5bb7af631883328d9793be350622",
    programs: &["caddy"],
}]);

/// What only the tests use.
pub const EXTRAS: Set = Set(&[
    Package {
        file: "crane-0.21.6-hfc2019e_0.conda",
        sha256: "9ea6c7b64f5599813539a0c28f8a1359efe8fc05ac32fdc30793e0d5927d6ae9",
        programs: &["crane"],
    },
    Package {
        file: "prometheus-2.34.0-ha8f183a_0.tar.bz2",
        sha256: "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
        programs: &["prometheus"],
    },
]);

/// Apart from the rest, because its program has the same name as Helm 4's.
pub const HELM_3: Set = Set(&[Package {
    file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
    sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
    programs: &["helm"],
}]);

pub const LINTERS: Set = Set(&[
    Package {
        file: "actionlint-1.7.12-h8bc977c_0.conda",
        sha256: "1fff5ee0d83045ef90104ca83f52b4c44feb4ab2036fc7903fe9733f50721209",
        programs: &["actionlint"],
    },
    Package {
        file: "shellcheck-0.11.0-ha770c72_1.conda",
        sha256: "09335c4ce927c3c47ffbe4f13c18b21cc0bf7b661dba8f7caba699f9e9f26bf3",
        programs: &["shellcheck"],
    },
]);

impl Set {
    /// Named after the list, so that checkouts with different pins don't mix programs.
    pub fn folder(&self) -> Result<PathBuf> {
        let pins = self.0.iter();
        let pins: Vec<_> = pins
            .map(|it| format!("{} {:?}", it.sha256, it.programs))
            .collect();
        let name = &digest::sha256(pins.concat().as_bytes())[..12];
        Ok(home::cache()?.join(format!("programs-{name}")))
    }

    pub fn command(&self, program: &str) -> Result<Command> {
        Ok(Command::new(self.folder()?.join(program)))
    }
}

pub fn fetch_missing(set: &Set) -> Result<()> {
    ensure!(
        (env::consts::OS, env::consts::ARCH) == ("linux", "x86_64"),
        "the lab runs only on x86-64 Linux"
    );
    let _turn = home::take_turn("programs")?;
    let folder = set.folder()?;
    fs::create_dir_all(&folder)?;
    let missing = set.0.iter().filter(|it| !it.is_in(&folder));
    let missing: Vec<_> = missing.collect();
    if missing.is_empty() {
        return Ok(());
    }

    eprintln!(
        "Fetching the lab's programs from conda-forge into {}.",
        folder.display()
    );
    // Not scoped threads: an interruption must not have to wait for a download.
    let fetches = missing.into_iter().map(|package| {
        let folder = folder.clone();
        thread::spawn(move || {
            let outcome = package.fetch(&folder);
            outcome.with_context(|| format!("could not fetch {CHANNEL}/{}", package.file))
        })
    });
    for fetch in fetches.collect::<Vec<_>>() {
        process::until("a download", Duration::from_hours(1), || {
            Ok(fetch.is_finished())
        })?;
        fetch.join().expect("fetching does not panic")?;
    }
    Ok(())
}

impl Package {
    fn is_in(&self, folder: &Path) -> bool {
        self.programs.iter().all(|it| folder.join(it).exists())
    }

    fn fetch(&self, folder: &Path) -> Result<()> {
        let bytes = download(&format!("{CHANNEL}/{}", self.file))?;
        let found = digest::sha256(&bytes);
        ensure!(
            found == self.sha256,
            "its SHA-256 is {found}, not {}",
            self.sha256
        );

        if let Some(stem) = self.file.strip_suffix(".conda") {
            let mut zip = zip::ZipArchive::new(Cursor::new(bytes))?;
            let files = zip.by_name(&format!("pkg-{stem}.tar.zst"))?;
            self.unpack(zstd::Decoder::new(files)?, folder)
        } else {
            self.unpack(bzip2::read::BzDecoder::new(bytes.as_slice()), folder)
        }
    }

    fn unpack(&self, tar: impl Read, folder: &Path) -> Result<()> {
        for entry in tar::Archive::new(tar).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            let mut programs = self.programs.iter();
            if let Some(program) = programs.find(|it| path == Path::new("bin").join(it)) {
                // Renamed when whole, so that a killed run leaves no half of a program.
                let partial = folder.join(format!(".{program}.partial"));
                entry.unpack(&partial)?;
                fs::rename(partial, folder.join(program))?;
            }
            if self.is_in(folder) {
                return Ok(());
            }
        }
        anyhow::bail!("it does not hold all of {}", self.programs.join(", "))
    }
}

fn download(url: &str) -> Result<Vec<u8>> {
    // The system's roots, or those that SSL_CERT_FILE names.
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_mins(20)));
    let agent: Agent = config.build().into();

    let attempt = || -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let body = agent.get(url).call()?.into_body();
        body.into_reader().read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    attempt().or_else(|_| {
        thread::sleep(Duration::from_secs(2));
        attempt()
    })
}
