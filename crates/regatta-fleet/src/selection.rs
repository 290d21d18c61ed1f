//! Which releases of a project a command is about.

use std::collections::{BTreeSet, HashSet};

use regatta_core::printable::listed;
use regatta_core::selector::Selector;
use regatta_core::target::Target;
use regatta_core::{Error, Result};
use regatta_source::project::Project;
use wildmatch::WildMatch;

/// A release, by the positions of its target and its app in the project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub target: usize,
    pub app: usize,
}

#[derive(Clone, Debug)]
pub struct Selection {
    pub apps: BTreeSet<usize>,
    pub targets: BTreeSet<usize>,
    /// Whether any were picked, as opposed to all being meant.
    pub names_apps: bool,
    pub names_targets: bool,
    /// If set, no other release is meant, even if its app and its target are picked.
    only: Option<HashSet<Key>>,
}

impl Selection {
    /// Apps are picked by name or glob, and targets also by group or selector. None means all.
    pub fn new(project: &Project, apps: &[String], targets: &[String]) -> Result<Self> {
        let app_names: Vec<&str> = project.apps.iter().map(|app| app.name.as_str()).collect();
        let target_names: Vec<&str> = (project.targets.iter())
            .map(|it| it.name.as_str())
            .collect();
        Ok(Self {
            apps: pick("app", apps, &app_names, |word| Ok(named(word, &app_names)))?,
            targets: pick("target", targets, &target_names, |word| {
                match named(word, &target_names) {
                    found if found.is_empty() => described(word, &project.targets),
                    found => Ok(found),
                }
            })?,
            names_apps: !apps.is_empty(),
            names_targets: !targets.is_empty(),
            only: None,
        })
    }

    pub fn everything(project: &Project) -> Self {
        Self {
            apps: (0..project.apps.len()).collect(),
            targets: (0..project.targets.len()).collect(),
            names_apps: false,
            names_targets: false,
            only: None,
        }
    }

    /// Just these releases.
    pub fn of(keys: &HashSet<Key>) -> Self {
        Self {
            apps: keys.iter().map(|key| key.app).collect(),
            targets: keys.iter().map(|key| key.target).collect(),
            names_apps: true,
            names_targets: true,
            only: Some(keys.clone()),
        }
    }

    /// App by app, and within an app by target.
    pub fn keys(&self, project: &Project) -> Vec<Key> {
        let of = |&app: &usize| {
            let targets = project.apps[app].targets.iter();
            targets.map(move |&target| Key { target, app })
        };
        self.apps
            .iter()
            .flat_map(of)
            .filter(|&key| self.has(key))
            .collect()
    }

    pub fn has(&self, key: Key) -> bool {
        self.apps.contains(&key.app)
            && self.targets.contains(&key.target)
            && self.only.as_ref().is_none_or(|only| only.contains(&key))
    }
}

fn pick(
    noun: &str,
    words: &[String],
    names: &[&str],
    find: impl Fn(&str) -> Result<Vec<usize>>,
) -> Result<BTreeSet<usize>> {
    if words.is_empty() {
        return Ok((0..names.len()).collect());
    }
    let mut picked = BTreeSet::new();
    for word in words {
        let found = find(word)?;
        if found.is_empty() {
            return Err(Error::new(format!("no {noun} matches `{word}`"))
                .hint(format!("the {noun}s are {}", listed(names))));
        }
        picked.extend(found);
    }
    Ok(picked)
}

fn named(glob: &str, names: &[&str]) -> Vec<usize> {
    let glob = WildMatch::new(glob);
    (0..names.len())
        .filter(|&at| glob.matches(names[at]))
        .collect()
}

/// A bare word is a group. As a selector, a misspelt name could pass for the key of a label.
fn described(word: &str, targets: &[Target]) -> Result<Vec<usize>> {
    let selector = word
        .contains(['=', '(', '!'])
        .then(|| word.parse::<Selector>());
    let selector = selector.transpose().map_err(Error::usage)?;
    let matches = |target: &Target| match &selector {
        Some(selector) => selector.matches(target),
        None => target.groups.contains(word),
    };
    Ok((0..targets.len())
        .filter(|&at| matches(&targets[at]))
        .collect())
}
