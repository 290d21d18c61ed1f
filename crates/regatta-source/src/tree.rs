//! Lists the files of a folder, without those that an ignore file leaves out.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use regatta_core::{Error, Result};
use walkdir::WalkDir;

use crate::manifests::{place, unreadable};
use crate::{bounds, text};

const BY_SEGMENT: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// The ignore files of these programs look alike, and differ in what a line means.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    /// Nothing is left out.
    Plain,
    Helm,
    /// Each folder may have its own file, and hidden folders are left out.
    Fleet,
    /// Every pattern starts at the root, `!` brings files back, and links are not followed.
    Docker,
}

struct Rule {
    pattern: Pattern,
    only_folders: bool,
    brings_back: bool,
}

/// Paths within `root`, in order. Git's own folder is never among them.
pub(crate) fn files(root: &Path, dialect: Dialect) -> Result<Vec<PathBuf>> {
    bounds::check(root)?;
    let mut walk = WalkDir::new(root)
        .follow_links(dialect != Dialect::Docker)
        .sort_by_file_name()
        .into_iter();
    let (mut rules, mut files) = (Vec::new(), Vec::new());
    let inside = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
    while let Some(entry) = walk.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                if is_left_out(&rules, &inside(&path), true) {
                    continue;
                }
                // A broken link is an error only to someone who needs the file.
                if path != root && path.is_symlink() && !(bounds::admit(&path) && path.exists()) {
                    files.push(inside(&path));
                    continue;
                }
                return Err(unreadable(&error.into()).at(&place(&path)));
            }
        };
        let (path, mut is_folder) = (inside(entry.path()), entry.file_type().is_dir());
        // So is a link that leads out of bounds.
        if is_folder && entry.path_is_symlink() && !bounds::admit(entry.path()) {
            walk.skip_current_dir();
            is_folder = false;
        }
        let is_private = entry.file_name() == ".git"
            || (dialect == Dialect::Fleet && is_folder && is_hidden(&path));
        let is_out = is_private || is_left_out(&rules, &path, is_folder);
        if !is_folder {
            files.extend((!is_out).then_some(path));
        } else if is_private
            || (is_out && !rules.iter().any(|rule| rule.may_bring_back_from(&path)))
        {
            walk.skip_current_dir();
        } else if entry.depth() == 0 || dialect == Dialect::Fleet {
            rules.extend(dialect.rules(root, &path));
        }
    }
    Ok(files)
}

pub(crate) fn is_hidden(inside: &Path) -> bool {
    (inside.iter()).any(|part| part.as_encoded_bytes().starts_with(b"."))
}

pub(crate) fn read(file: &Path) -> Result<Vec<u8>> {
    bounds::check(file)?;
    bounds::read(file).map_err(|error| unreadable(&error).at(&place(file)))
}

/// As [`text::flaw`]. A pipe is left alone, as the program has used it up.
pub(crate) fn flaw(file: &Path) -> Option<Error> {
    let bytes = file.is_file().then(|| bounds::read(file))?.ok()?;
    text::flaw(&place(file).file, &bytes)
}

/// The last rule that matches the path, or a folder around it, decides.
fn is_left_out(rules: &[Rule], path: &Path, is_folder: bool) -> bool {
    let matches = |rule: &&Rule| {
        (path.ancestors())
            .skip(usize::from(rule.only_folders && !is_folder))
            .any(|path| path != Path::new("") && rule.pattern.matches_path_with(path, BY_SEGMENT))
    };
    rules
        .iter()
        .rfind(matches)
        .is_some_and(|rule| !rule.brings_back)
}

impl Rule {
    fn may_bring_back_from(&self, folder: &Path) -> bool {
        let fixed = self.pattern.as_str().split(['*', '?', '[']).next();
        let (fixed, folder) = (fixed.unwrap_or_default(), folder.to_string_lossy());
        self.brings_back && (fixed.starts_with(&*folder) || folder.starts_with(fixed))
    }
}

impl Dialect {
    fn rules(self, root: &Path, folder: &Path) -> Vec<Rule> {
        let name = match self {
            Self::Plain => return Vec::new(),
            Self::Helm => ".helmignore",
            Self::Fleet => ".fleetignore",
            Self::Docker => ".dockerignore",
        };
        let bytes = bounds::read(&root.join(folder).join(name)).unwrap_or_default();
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let lines = text.lines().map(str::trim);
        lines.filter_map(|line| self.rule(folder, line)).collect()
    }

    fn rule(self, folder: &Path, line: &str) -> Option<Rule> {
        let line = match self {
            Self::Fleet => line.split(" #").next()?.trim_end(),
            _ => line,
        };
        // Helm's `!` can only leave out more, which Helm itself sees to. Fleet has none.
        let brings_back = line.starts_with('!');
        if line.is_empty() || line.starts_with('#') || (brings_back && self != Self::Docker) {
            return None;
        }
        let glob = line.trim_start_matches('!').trim_end_matches('/');
        let is_rooted = self == Self::Docker || glob.contains('/');
        let glob = glob.trim_start_matches("./").trim_start_matches('/');
        let pattern = Path::new(&Pattern::escape(&folder.to_string_lossy()))
            .join(if is_rooted { "" } else { "**" })
            .join(glob.replace("[^", "[!").replace("\\#", "#"));
        Some(Rule {
            pattern: Pattern::new(&pattern.to_string_lossy()).ok()?,
            only_folders: line.ends_with('/') && self != Self::Docker,
            brings_back,
        })
    }
}

/// A temporary folder with these files in it.
#[cfg(test)]
pub(crate) fn planted(files: &[(&str, &str)]) -> crate::program::Scratch {
    let folder = crate::program::Scratch::new().unwrap();
    for (name, text) in files {
        folder.write(name, text).unwrap();
    }
    folder
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(dialect: Dialect, ignore_file: (&str, &str)) -> String {
        let names = [
            "a.md",
            "docs/a.md",
            "docs/b",
            "src/docs",
            "src/c.md",
            ".git/HEAD",
        ];
        let folder = planted(&[&names.map(|name| (name, ""))[..], &[ignore_file]].concat());
        let found = files(folder.path(), dialect).unwrap();
        let found = found.iter().map(|file| file.to_str().unwrap());
        found
            .filter(|file| *file != ignore_file.0)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn helm_matches_a_name_at_any_depth_and_a_slash_means_a_folder() {
        let rules = "\u{feff}# notes\r\n*.md\r\ndocs/\r\n";
        assert_eq!(kept(Dialect::Helm, (".helmignore", rules)), "src/docs");
    }

    #[test]
    fn docker_matches_from_the_root_and_brings_files_back() {
        let rules = (".dockerignore", "*.md\ndocs\n!docs/b");
        assert_eq!(kept(Dialect::Docker, rules), "docs/b src/c.md src/docs");
    }

    #[test]
    fn a_fleetignore_covers_only_its_own_folder() {
        let rules = ("docs/.fleetignore", "*.md # prose");
        assert_eq!(kept(Dialect::Fleet, rules), "a.md docs/b src/c.md src/docs");
    }
}
