//! Tries the packages as a user would: with the system's own tools, and outside the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::contents::PROGRAM;
use super::platform::Platform;
use super::{CHECKSUMS, debian};
use crate::lab::{Cluster, Kind, Lab, Layout};
use crate::{cargo, folder, process};

pub fn run(packages: &Path, platform: Platform) -> Result<()> {
    let mut checksums = Command::new("sha256sum");
    process::output(checksums.args(["--check", CHECKSUMS]).current_dir(packages))?;

    let lab = Lab::start(&Layout::of([Cluster::new("stand-in", Kind::StandIn)]))?;
    let home = lab.folder();
    folder::copy(
        &cargo::workspace().join("examples/shop"),
        &home.join("shop"),
    )?;
    // With a name to look up, which is where a static binary differs most.
    let kubeconfig = fs::read_to_string(home.join("kubeconfig"))?;
    let kubeconfig = kubeconfig.replace("https://127.0.0.1:", "https://localhost:");
    fs::write(home.join("kubeconfig"), kubeconfig)?;

    let archive = packages.join(platform.archive());
    let mut unpack = Command::new("tar");
    process::output(unpack.arg("-xzf").arg(&archive).current_dir(home))?;
    deploy(&lab, &home.join(platform.folder()), "archive")?;

    let architecture = platform.debian().context("this platform has no .deb")?;
    let package = packages.join(debian::file_name(architecture));
    let root = home.join("deb");
    let mut unpack = Command::new("dpkg-deb");
    process::output(unpack.arg("--raw-extract").args([&package, &root]))?;
    deploy(&lab, &root.join(debian::PREFIX), "deb")?;

    println!("\nThe archive and the .deb each planned and applied examples/shop.");
    Ok(())
}

fn deploy(lab: &Lab, prefix: &Path, namespace: &str) -> Result<()> {
    for (words, expected) in [
        (["plan", "--exit-code"], 3),
        (["apply", "--yes"], 0),
        (["plan", "--exit-code"], 0),
    ] {
        let mut regatta = Command::new(prefix.join(PROGRAM));
        regatta
            .args(words)
            .args(["shop", "--app", "shop", "--namespace", namespace])
            .current_dir(lab.folder());
        let line = process::describe(&regatta);
        println!("\n$ {line}");
        let status = process::status(lab.configure(&mut regatta))?;
        ensure!(
            status.code() == Some(expected),
            "`{line}` should have exited with {expected} ({status})"
        );
    }
    Ok(())
}
