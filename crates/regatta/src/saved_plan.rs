//! A plan as a file: what was shown, and how to render its source again. It holds no secret value.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use regatta_core::binding::Binding;
use regatta_core::origin::Place;
use regatta_core::planner::Permits;
use regatta_core::{Error, Result};
use regatta_fleet::Rollout;
use regatta_source::manifests::{self, SAVED_PLAN, STANDARD_INPUT};
use serde::{Deserialize, Serialize};

use crate::arguments::{self, Comparison, Docker, Inputs};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    /// The format. It comes first, so that the start of a file tells a plan from a manifest.
    regatta_plan: u32,
    source: Location,
    pub comparison: Comparison,
    pub permits: Permits,
    people: Vec<String>,
    placed_by_hand: bool,
    docker: Docker,
    inputs: Inputs,
    /// The values of `--set` may be secret, so they have to be given again.
    needs_set: bool,
    /// The name in `regatta.yaml`, and what was picked from it.
    project: Option<String>,
    apps: Vec<String>,
    targets: Vec<String>,
    pub prunes_leftovers: bool,
    pub releases: Vec<Binding>,
}

/// The next job of a pipeline has the source at the same relative path, and a person who has
/// changed folders has it at the same absolute one.
#[derive(Serialize, Deserialize)]
struct Location {
    given: PathBuf,
    absolute: PathBuf,
}

impl SavedPlan {
    pub fn new(
        source: &Path,
        flags: &arguments::Release,
        comparison: Comparison,
        project: Option<String>,
        rollout: &Rollout,
    ) -> Self {
        let absolute = std::path::absolute(source).unwrap_or_else(|_| source.to_owned());
        Self {
            regatta_plan: FORMAT,
            source: Location {
                given: source.to_owned(),
                absolute,
            },
            comparison,
            permits: rollout.order.permits.clone(),
            people: flags.people.clone(),
            placed_by_hand: flags.namespace.is_some(),
            docker: flags.docker.clone(),
            inputs: flags.inputs.clone(),
            needs_set: !flags.inputs.set.is_empty(),
            project,
            apps: flags.app.clone(),
            targets: flags.target.clone(),
            prunes_leftovers: rollout.order.prunes_leftovers,
            releases: (rollout.releases.iter())
                .filter_map(|release| Some(release.outline.as_ref().ok()?.binding.clone()))
                .collect(),
        }
    }

    /// `None` if `file` is something else.
    pub fn read(file: &Path) -> Result<Option<Self>> {
        let mut start = Vec::new();
        // Looking into a pipe would use up its start.
        if !file.is_file()
            || File::open(file)
                .and_then(|file| file.take(64).read_to_end(&mut start))
                .is_err()
        {
            return Ok(None);
        }
        start.retain(u8::is_ascii_alphabetic);
        if !start.starts_with(SAVED_PLAN.as_bytes()) {
            return Ok(None);
        }
        let place = Place::new(file.display().to_string(), None);
        let damaged = || {
            Error::new("this saved plan is damaged")
                .at(&place)
                .hint("plan again")
        };
        let plan = manifests::documents(file, &mut Vec::new())
            .ok()
            .and_then(|mut all| all.pop())
            .ok_or_else(damaged)?
            .value;
        if plan[SAVED_PLAN]
            .as_u64()
            .is_some_and(|format| format > FORMAT.into())
        {
            return Err(Error::new("this plan was saved by a newer program")
                .at(&place)
                .hint("upgrade Regatta"));
        }
        serde_json::from_value(plan)
            .map(Some)
            .map_err(|_| damaged())
    }

    pub fn write(&self, file: &Path) -> Result<()> {
        let place = Place::new(file.display().to_string(), None);
        let is_source = file.canonicalize().is_ok_and(|file| {
            self.source
                .absolute
                .canonicalize()
                .is_ok_and(|source| file.starts_with(source))
        });
        if is_source
            && file.metadata().is_ok_and(|found| found.len() > 0)
            && matches!(Self::read(file), Ok(None))
        {
            return Err(Error::usage("--out would overwrite a file of the source")
                .at(&place)
                .hint("name another file"));
        }
        // An earlier plan stays as it is unless this one can be written out.
        let write = || std::fs::write(file, serde_json::to_string_pretty(self)? + "\n");
        write().map_err(|error| {
            Error::new(format!("cannot save the plan: {error}"))
                .at(&place)
                .hint("name a file in a folder that can be written to")
        })
    }

    pub fn source(&self) -> Result<&Path> {
        let Location { given, absolute } = &self.source;
        if given == Path::new(STANDARD_INPUT) {
            if std::io::stdin().is_terminal() {
                return Err(Error::usage("this plan was made from standard input")
                    .hint("pipe the same manifests into this command"));
            }
            return Ok(given);
        }
        Ok(if absolute.exists() { absolute } else { given })
    }

    /// Fills in what the plan settles, and refuses a flag that says otherwise. The names of contexts
    /// and hosts differ between machines, so those may; the target's identity is checked instead.
    pub fn settle(&self, flags: &mut arguments::Release, comparison: &Comparison) -> Result<()> {
        let Inputs { var, values, set } = &flags.inputs;
        if self.needs_set && set.is_empty() {
            return Err(
                Error::usage("this plan was made with --set, which it does not store")
                    .hint("pass the same --set again"),
            );
        }
        let first = self.releases.first().map(|binding| &binding.address);
        let sole = first.filter(|_| self.project.is_none());
        let apps = sole.map_or(self.apps.clone(), |address| vec![address.app.clone()]);
        let namespace = sole
            .map(|address| address.namespace.clone())
            .filter(|namespace| {
                let is_same = |binding: &Binding| binding.address.namespace == *namespace;
                !namespace.is_empty() && self.releases.iter().all(is_same)
            });
        if differs(&flags.app, &apps)
            || differs(flags.namespace.as_slice(), namespace.as_slice())
            || differs(&flags.target, &self.targets)
            || differs(&comparison.ignore, &self.comparison.ignore)
            || differs(var, &self.inputs.var)
            || differs(values, &self.inputs.values)
        {
            let subject = match (sole, &self.project) {
                (Some(address), _) => format!("the app {} {}", address.app, address.whereabouts()),
                (None, project) => {
                    format!("the project {}", project.as_deref().unwrap_or_default())
                }
            };
            let message =
                format!("this plan is for {subject}, and settles its inputs and what is ignored");
            return Err(Error::usage(message).hint(
                "leave out --app, -n, --target, --var, --values and --ignore, or plan again",
            ));
        }
        (flags.app, flags.namespace) = (apps, namespace);
        flags.target.clone_from(&self.targets);
        flags.inputs = Inputs {
            set: set.clone(),
            ..self.inputs.clone()
        };
        let hosts = std::mem::replace(&mut flags.docker, self.docker.clone()).host;
        if !hosts.is_empty() {
            flags.docker.host = hosts;
        }
        flags.namespace_is_implied = !self.placed_by_hand && self.project.is_none();
        flags.people.clone_from(&self.people);
        match &self.releases[..] {
            [only] => flags.preferred_context = Some(only.address.target.clone()),
            all if self.project.is_none() && flags.context.is_empty() => {
                flags.context = all.iter().map(|it| it.address.target.clone()).collect();
            }
            _ => {}
        }
        Ok(())
    }
}

fn differs<T: PartialEq>(given: &[T], planned: &[T]) -> bool {
    !given.is_empty() && given != planned
}
