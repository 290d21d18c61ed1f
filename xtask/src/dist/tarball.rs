//! Writes a tar.gz whose bytes depend only on its files, and not on who packs them or when.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

/// The time of every file: the start of 2020. Some programs take 0 for a missing time.
pub const TIME: u64 = 1_577_836_800;

pub struct File<'a> {
    pub path: PathBuf,
    pub bytes: Cow<'a, [u8]>,
    mode: u32,
}

impl<'a> File<'a> {
    pub fn new(path: impl Into<PathBuf>, bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self {
            path: path.into(),
            bytes: bytes.into(),
            mode: 0o644,
        }
    }

    pub fn executable(self) -> Self {
        Self {
            mode: 0o755,
            ..self
        }
    }
}

/// Packs the files under `root`, after their folders: dpkg makes none by itself.
pub fn pack(root: &str, files: &[File]) -> Result<Vec<u8>> {
    let paths = files.iter().map(|it| Path::new(root).join(&it.path));
    let paths: Vec<_> = paths.collect();
    let folders = paths.iter().flat_map(|path| path.ancestors().skip(1));
    let folders: BTreeSet<_> = folders.filter(|it| it.file_name().is_some()).collect();

    let mut tar = Builder::new(Vec::new());
    for folder in folders {
        let mut header = header(EntryType::Directory, 0o755, 0);
        tar.append_data(&mut header, folder, io::empty())?;
    }
    for (path, file) in paths.iter().zip(files) {
        let mut header = header(EntryType::Regular, file.mode, file.bytes.len());
        tar.append_data(&mut header, path, &*file.bytes)?;
    }
    gzip(&tar.into_inner()?)
}

pub fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(TIME);
    header
}

#[cfg(test)]
mod tests {
    use flate2::read::GzDecoder;

    use super::*;

    #[test]
    fn folders_come_first_and_only_programs_are_executable() {
        let files = [
            File::new("bin/regatta", vec![1]).executable(),
            File::new("share/doc/README", vec![2]),
        ];
        let packed = pack("usr", &files).unwrap();
        let mut tar = tar::Archive::new(GzDecoder::new(packed.as_slice()));
        let listed = tar.entries().unwrap().map(|entry| {
            let header = entry.unwrap().header().clone();
            let (mode, path) = (header.mode().unwrap(), header.path().unwrap());
            format!("{mode:o} {}", path.display())
        });
        assert_eq!(
            listed.collect::<Vec<_>>(),
            [
                "755 usr",
                "755 usr/bin",
                "755 usr/share",
                "755 usr/share/doc",
                "755 usr/bin/regatta",
                "644 usr/share/doc/README",
            ]
        );
    }
}
