//! The files of a chart, from a folder or an archive, and what can be told from them without Helm.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use flate2::read::GzDecoder;
use regatta_core::digest::{Digest, Digester};
use regatta_core::object::{items, text};
use regatta_core::{Error, Result};
use serde_json::Value;

use crate::manifests;
use crate::recipe::CHART_FILE;
use crate::tree::{self, Dialect};
use crate::{values, yaml};

const VALUES_FILE: &str = "values.yaml";
/// Helm's own limit on an unpacked chart.
const LARGEST: u64 = 100 << 20;
const ARCHIVE_HEADER: u64 = 512;
/// Of charts within charts.
pub(super) const DEEPEST: usize = 20;

/// The content of each file by its path in the chart. The archives of subcharts are unpacked.
#[derive(Default)]
pub(super) struct Package(pub BTreeMap<PathBuf, Vec<u8>>);

/// A subchart that `Chart.yaml` asks for.
pub(super) struct Dependency {
    pub name: String,
    pub repository: String,
    /// The locked one, if there is a lock file.
    pub version: Option<String>,
}

impl Package {
    /// Of a folder, only the files that `counts`.
    pub fn read(path: &Path, counts: impl Fn(&PathBuf) -> bool) -> Result<Self> {
        let (mut package, mut room) = (Self::default(), LARGEST);
        let mut add = |file: PathBuf, content: Vec<u8>| {
            let added = take_up(&mut room, content.len() as u64)
                .and_then(|()| package.add(file, content, 0, &mut room));
            added.map_err(|error| {
                Error::new(format!("cannot unpack the chart: {error}"))
                    .at(&manifests::place(path))
                    .hint("make its archives with `helm package`, and list other large files in .helmignore")
            })
        };
        if path.is_dir() {
            for file in tree::files(path, Dialect::Helm)?.into_iter().filter(counts) {
                let content = tree::read(&path.join(&file))?;
                if !is_regattas(&file, &content) {
                    add(file, content)?;
                }
            }
        } else {
            add(PathBuf::new(), tree::read(path)?)?;
        }
        if !package.0.contains_key(Path::new(CHART_FILE)) {
            return Err(
                Error::new(format!("this is no chart: it has no {CHART_FILE}"))
                    .at(&manifests::place(path))
                    .hint("check the path, and the spelling of that file's name"),
            );
        }
        Ok(package)
    }

    /// The empty path is that of the whole chart's archive.
    fn add(
        &mut self,
        file: PathBuf,
        content: Vec<u8>,
        depth: usize,
        room: &mut u64,
    ) -> io::Result<()> {
        let is_subchart = file.extension().is_some_and(|it| it == "tgz")
            && file
                .parent()
                .is_some_and(|folder| folder.ends_with("charts"));
        if !(is_subchart || file == Path::new("")) {
            self.0.insert(file, content);
            return Ok(());
        }
        if depth > DEEPEST {
            return Err(io::Error::other("its subcharts are nested too deeply"));
        }
        // The names of its entries are read before they can be counted.
        let mut archive = tar::Archive::new(GzDecoder::new(&content[..]).take(2 * LARGEST));
        for entry in archive.entries()? {
            let mut entry = entry?;
            let header = ARCHIVE_HEADER + entry.path_bytes().len() as u64;
            take_up(room, entry.size().saturating_add(header))?;
            // All of it is in one folder, which is named after the chart.
            let inside: PathBuf = entry.path()?.components().skip(1).collect();
            if !inside
                .components()
                .all(|part| matches!(part, Component::Normal(_)))
            {
                return Err(io::Error::other("a path leads out of it"));
            }
            if entry.header().entry_type().is_file() && inside != Path::new("") {
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                self.add(
                    file.with_extension("").join(inside),
                    content,
                    depth + 1,
                    room,
                )?;
            }
        }
        Ok(())
    }

    pub fn digest(&self) -> Digest {
        let mut digester = Digester::default();
        for (file, content) in &self.0 {
            digester
                .text(&file.to_string_lossy())
                .digest(Digest::of_bytes(content));
        }
        digester.finish()
    }

    /// What Helm may trip over in the way that the files were saved.
    pub fn flaws(&self, shown: &Path) -> Vec<Error> {
        let flaw = |(file, content): (&PathBuf, &Vec<u8>)| {
            let name = manifests::place(&shown.join(file)).file;
            let is_a_template = file.parent()?.iter().any(|folder| folder == "templates");
            if file.ends_with(CHART_FILE) {
                return crate::text::flaw(&name, content);
            }
            if !(is_a_template || file.ends_with(VALUES_FILE)) {
                return None;
            }
            // The tabs in a template need not be in what it renders.
            let in_its_lines = || crate::text::flaw(&name, content).filter(|_| !is_a_template);
            let in_its_bytes = crate::text::check_utf_8(&name, content, "Helm").err();
            in_its_bytes.or_else(in_its_lines)
        };
        self.0.iter().filter_map(flaw).collect()
    }

    /// What Helm misreads or passes over without a word.
    pub fn remarks(&self, shown: &Path) -> Vec<String> {
        let name = |file: &Path| manifests::place(&shown.join(file)).file;
        let misread = [CHART_FILE, VALUES_FILE].into_iter().filter_map(|file| {
            let text = String::from_utf8_lossy(self.0.get(Path::new(file))?);
            let line = 1 + text.lines().position(|it| it.starts_with('\u{a0}'))?;
            let (name, problem) = (
                name(file.as_ref()),
                crate::text::wrong_indentation('\u{a0}')?,
            );
            Some(format!(
                "{name}:{line}: {problem}, which Helm takes for part of the key"
            ))
        });
        let passed_over = self.misnamed_values().map(|file| {
            let name = name(file);
            format!("{name}: Helm takes a chart's defaults only from {VALUES_FILE}, in just this spelling")
        });
        misread.chain(passed_over).collect()
    }

    /// A file that was likely meant as the chart's defaults.
    fn misnamed_values(&self) -> Option<&PathBuf> {
        let is_alike = |file: &&PathBuf| {
            let stem = file.with_extension("");
            stem.as_os_str().eq_ignore_ascii_case("values")
                && manifests::has_manifest_extension(file)
        };
        let has_none = !self.0.contains_key(Path::new(VALUES_FILE));
        self.0.keys().find(is_alike).filter(|_| has_none)
    }

    /// The dependencies that are not in `charts/`.
    pub fn missing(&self) -> Vec<Dependency> {
        let subcharts = self.0.keys().filter(|file| {
            file.starts_with("charts") && file.ends_with(CHART_FILE) && file.iter().count() == 3
        });
        let present: Vec<Value> = subcharts
            .map(|file| self.parsed(file)["name"].take())
            .collect();
        // Charts of the first format have these in files of their own.
        let listed = |files: [&str; 2]| {
            files
                .map(|file| items(&self.parsed(file.as_ref())["dependencies"]).to_vec())
                .concat()
        };
        let (wanted, locked) = (
            listed([CHART_FILE, "requirements.yaml"]),
            listed(["Chart.lock", "requirements.lock"]),
        );
        // `helm dependency update` locks them in the order in which they are listed.
        let settle = |(at, wanted): (usize, &Value)| {
            let is_it = |locked: &&Value| locked["name"] == wanted["name"];
            let lock = locked.get(at).filter(is_it).or(locked.iter().find(is_it));
            let is_exact = text(&wanted["version"])
                .split('.')
                .filter(|part| part.parse::<u64>().is_ok())
                .count()
                == 3;
            let version = &lock.filter(|_| !is_exact).unwrap_or(wanted)["version"];
            Dependency {
                name: text(&wanted["name"]).to_owned(),
                repository: text(&wanted["repository"]).to_owned(),
                version: (!version.is_null()).then(|| regatta_core::path::plain(version)),
            }
        };
        (wanted.iter().enumerate())
            .filter(|(_, wanted)| !present.contains(&wanted["name"]))
            .map(settle)
            .collect()
    }

    /// What the cluster serves once it has the definitions in `crds/`, as `--api-versions` takes it.
    pub fn api_versions(&self) -> BTreeSet<String> {
        let definitions = (self.0.iter())
            .filter(|(file, _)| is_a_definition(file))
            .flat_map(|(_, content)| yaml::read("", content, &mut Vec::new()).unwrap_or_default());
        let mut served = BTreeSet::new();
        for definition in definitions {
            let spec = &definition.value["spec"];
            for version in items(&spec["versions"])
                .iter()
                .filter(|it| it["served"] == true)
            {
                let api = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                served.extend([format!("{api}/{}", text(&spec["names"]["kind"])), api]);
            }
        }
        served
    }

    /// Null for a file that is missing or broken, which Helm has its own words for.
    fn parsed(&self, file: &Path) -> Value {
        let parsed = self
            .0
            .get(file)
            .and_then(|content| values::parse("", content).ok());
        parsed.map(Value::from).unwrap_or_default()
    }
}

/// All archives in a chart share one limit, or each level of them would multiply it.
fn take_up(room: &mut u64, size: u64) -> io::Result<()> {
    let too_large = || io::Error::other(format!("it is larger than {} MiB", LARGEST >> 20));
    *room = room.checked_sub(size).ok_or_else(too_large)?;
    Ok(())
}

fn is_a_definition(file: &Path) -> bool {
    let mut rest = file.iter();
    loop {
        match rest.next() {
            Some(folder) if folder == "charts" => drop(rest.next()),
            folder => {
                return folder.is_some_and(|it| it == "crds")
                    && manifests::has_manifest_extension(file);
            }
        }
    }
}

/// A new target or a saved plan beside `Chart.yaml` does not make it another chart.
fn is_regattas(file: &Path, content: &[u8]) -> bool {
    file.iter().count() == 1
        && (manifests::is_configuration(file) || manifests::is_a_saved_plan(content))
}
