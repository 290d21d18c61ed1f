//! Builds what a release consists of: archives, Debian packages and their checksums.

mod check;
mod contents;
mod debian;
mod notices;
mod platform;
mod tarball;

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};

use self::contents::Contents;
use self::platform::Platform;
use crate::{cargo, digest, lab};

/// The workspace has one version.
const VERSION: &str = env!("CARGO_PKG_VERSION");
const CHECKSUMS: &str = "SHA256SUMS";

#[derive(Args)]
pub struct Arguments {
    /// Pack this binary instead of building one.
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Also pack a binary that was built on another platform, such as macos-arm64.
    #[arg(long, value_name = "PLATFORM=FILE", value_parser = foreign)]
    also: Vec<(Platform, PathBuf)>,
    /// Then unpack this platform's packages, and deploy an example with each in a fresh lab.
    #[arg(long)]
    check: bool,
}

fn foreign(text: &str) -> Result<(Platform, PathBuf), String> {
    let (platform, file) = text.split_once('=').ok_or("write PLATFORM=FILE")?;
    let platform = Platform::from_str(platform, false).map_err(|_| {
        let names = Platform::value_variants().iter().map(|it| it.name());
        format!("the platforms are {}", names.collect::<Vec<_>>().join(", "))
    })?;
    Ok((platform, file.into()))
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let here = Platform::here()?;
        let binary = match self.binary {
            Some(file) => std::path::absolute(file)?,
            None => build_static()?,
        };
        let contents = Contents::gather(&binary)?;

        let mut packages = Vec::new();
        for (platform, file) in [(here, binary)].into_iter().chain(self.also) {
            let program =
                fs::read(&file).with_context(|| format!("could not read {}", file.display()))?;
            packages.push((platform.archive(), contents.archive(platform, &program)?));
            if let Some(architecture) = platform.debian() {
                if !lab::is_static(&file) {
                    let file = file.display();
                    eprintln!("warning: {file} is not static, so its packages are only for trying");
                }
                let package = debian::package(architecture, &contents.for_debian(&program)?)?;
                packages.push((debian::file_name(architecture), package));
            }
        }

        let folder = publish(packages)?;
        if self.check {
            check::run(&folder, here)?;
        }
        Ok(())
    }
}

fn build_static() -> Result<PathBuf> {
    let lookups = cargo::workspace().join("xtask/src/dist/lookups.c");
    let flags = [
        "-Ctarget-feature=+crt-static".to_owned(),
        // Rust links through the C compiler, which compiles a source file on the way.
        "-Clink-arg=-fPIE".to_owned(),
        format!("-Clink-arg={}", lookups.display()),
        // By its file's name: at this point `-lc` would mean the shared library.
        "-Clink-arg=-l:libc.a".to_owned(),
        // Cargo does not watch that file, but it does link again when a flag changes.
        format!("-Cmetadata={}", digest::sha256(&fs::read(&lookups)?)),
    ];
    cargo::build_regatta_with("release", &flags)
}

/// Makes these files and their checksums all that target/dist holds.
fn publish(packages: Vec<(String, Vec<u8>)>) -> Result<PathBuf> {
    let folder = cargo::workspace().join("target/dist");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let mut checksums = String::new();
    for (name, bytes) in packages {
        writeln!(checksums, "{}  {name}", digest::sha256(&bytes))?;
        fs::write(folder.join(&name), bytes)?;
        println!("{}", folder.join(name).display());
    }
    fs::write(folder.join(CHECKSUMS), checksums)?;
    Ok(folder)
}
