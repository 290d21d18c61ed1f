//! Writes a Debian package, as deb(5) describes it, on a system that need not have dpkg.

use anyhow::Result;

use super::VERSION;
use super::tarball::{self, File};

pub const PREFIX: &str = "usr";

pub fn file_name(architecture: &str) -> String {
    format!("regatta_{VERSION}_{architecture}.deb")
}

pub fn package(architecture: &str, files: &[File]) -> Result<Vec<u8>> {
    let size = files.iter().map(|it| it.bytes.len().div_ceil(1024)).sum();
    let control = control(VERSION, architecture, size).into_bytes();
    let control = tarball::pack("", &[File::new("control", control)])?;

    let mut package = ar::Builder::new(Vec::new());
    for (name, bytes) in [
        ("debian-binary", b"2.0\n".to_vec()),
        ("control.tar.gz", control),
        ("data.tar.gz", tarball::pack(PREFIX, files)?),
    ] {
        let mut header = ar::Header::new(name.into(), bytes.len() as u64);
        header.set_mode(0o100_644);
        header.set_mtime(tarball::TIME);
        package.append(&header, bytes.as_slice())?;
    }
    Ok(package.into_inner()?)
}

fn control(version: &str, architecture: &str, kilobytes: usize) -> String {
    // To dpkg, 1.0.0-rc.1 would come after 1.0.0.
    let version = version.replace('-', "~");
    format!(
        "\
Package: regatta
Version: {version}
Architecture: {architecture}
Maintainer: The Regatta authors
Installed-Size: {kilobytes}
Recommends: ca-certificates, tzdata
Suggests: git, openssh-client
Section: admin
Priority: optional
Description: plans, applies and watches releases on Kubernetes and Docker
 Regatta shows exactly what a release will change on a fleet of clusters and
 Docker hosts, changes only that, and watches until it is healthy. It reads
 manifests, Helm charts, Kustomize folders and Compose files.
"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_candidate_is_older_than_its_release() {
        assert!(control("1.0.0-rc.1", "amd64", 1).contains("\nVersion: 1.0.0~rc.1\n"));
    }
}
