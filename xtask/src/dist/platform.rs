//! The systems that Regatta is released for, and what their packages are called.

use std::env::consts::{ARCH, OS};

use anyhow::{Result, bail};
use clap::ValueEnum;

use super::VERSION;

#[derive(Clone, Copy, ValueEnum)]
pub enum Platform {
    LinuxAmd64,
    LinuxArm64,
    MacosAmd64,
    MacosArm64,
}

impl Platform {
    pub fn here() -> Result<Self> {
        match (OS, ARCH) {
            ("linux", "x86_64") => Ok(Self::LinuxAmd64),
            ("linux", "aarch64") => Ok(Self::LinuxArm64),
            _ => bail!("packages are made on x86-64 or arm64 Linux"),
        }
    }

    pub fn name(self) -> String {
        let value = self.to_possible_value().expect("no platform is skipped");
        value.get_name().to_owned()
    }

    /// The one folder in its archive.
    pub fn folder(self) -> String {
        format!("regatta-{VERSION}-{}", self.name())
    }

    /// action/install.sh asks for this name.
    pub fn archive(self) -> String {
        format!("{}.tar.gz", self.folder())
    }

    /// Debian's name for the architecture, if it gets a Debian package.
    pub fn debian(self) -> Option<&'static str> {
        match self {
            Self::LinuxAmd64 => Some("amd64"),
            Self::LinuxArm64 => Some("arm64"),
            Self::MacosAmd64 | Self::MacosArm64 => None,
        }
    }
}
