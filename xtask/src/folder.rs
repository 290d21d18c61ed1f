//! Copies a folder, so that the demo and the benchmarks can edit it.

use std::fs;
use std::path::Path;

use anyhow::Result;

/// Links are resolved or left out, so that nothing written to the copy lands outside it.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy(&from, &to)?;
        } else if from.is_file() {
            fs::write(to, fs::read(from)?)?;
        }
    }
    Ok(())
}
