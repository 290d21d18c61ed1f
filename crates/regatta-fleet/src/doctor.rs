//! Checks what an apply of the selected releases needs: programs, access and rights. It writes
//! nothing.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::future::join_all;
use regatta_core::check::Check;
use regatta_core::desired::Desired;
use regatta_core::plan::Address;
use regatta_core::target::Access;
use regatta_core::{Error, Result};
use regatta_kube::Opening;
use regatta_source::prerequisite::{Prerequisite, version};

use crate::open::{Opened, Visit, endpoints};
use crate::{Fleet, Key, Selection, blocking};

const TRY_A_PLAN: &str = "fix this, and `regatta plan` will get further";

pub struct Diagnosis {
    /// `None` if it is about this machine.
    pub target: Option<String>,
    /// `None` if it is about no single app.
    pub app: Option<String>,
    pub check: Check,
}

impl Fleet {
    /// Those of this machine come first, then those of each target in turn.
    pub async fn diagnose(&self, selection: &Selection) -> Result<Vec<Diagnosis>> {
        let keys = selection.keys(&self.project);
        let (programs, unreadable) = self.check_programs(&keys).await?;
        let examine = async |visit: &Visit<'_>, apps: &[usize]| {
            let readable = apps
                .iter()
                .filter(|&&app| !unreadable.contains(&visit.key(app)));
            (
                visit.target,
                visit.examine(readable.copied().collect()).await,
            )
        };
        // A project of workflows has targets and no releases.
        let idle = (selection.targets.iter().copied()).filter(|_| keys.is_empty());
        let targets = BTreeMap::from_iter(self.visit(keys.iter().copied(), idle, examine).await);
        let of_this_machine = programs.into_iter().map(|check| Diagnosis {
            target: None,
            app: None,
            check,
        });
        Ok(of_this_machine
            .chain(targets.into_values().flatten())
            .collect())
    }

    /// Also gives the releases that lack a program.
    async fn check_programs(&self, keys: &[Key]) -> Result<(Vec<Check>, HashSet<Key>)> {
        let mut needs = BTreeMap::<Prerequisite, Vec<Key>>::new();
        for target in keys.iter().map(|it| it.target).collect::<BTreeSet<_>>() {
            if let Access::Hosts(hosts) = &self.project.targets[target].access
                && let Ok(endpoints) = endpoints(hosts).await
                && endpoints.iter().any(|it| it.url.starts_with("ssh://"))
            {
                needs.entry(Prerequisite::Ssh).or_default();
            }
        }
        let (keys, project) = (keys.to_vec(), self.project.clone());
        let (vars, sources) = (self.vars().clone(), self.sources.clone());
        blocking(move || {
            for key in keys {
                let (app, target) = (&project.apps[key.app], &project.targets[key.target]);
                // Its error is reported when the release is rendered.
                let recipe = app.definition.recipe(target, &vars, &sources.renderer);
                for program in recipe.iter().flat_map(Prerequisite::of) {
                    needs.entry(program).or_default().push(key);
                }
            }
            let (mut checks, mut unreadable) = (Vec::new(), HashSet::new());
            for (program, keys) in needs {
                let check = program.check();
                unreadable.extend(keys.into_iter().filter(|_| check.is_problem()));
                checks.push(check);
            }
            Ok((checks, unreadable))
        })
        .await
    }
}

impl Visit<'_> {
    async fn examine(&self, apps: Vec<usize>) -> Vec<Diagnosis> {
        let about = |app: Option<usize>, checks: Vec<Check>| {
            checks.into_iter().map(move |check| Diagnosis {
                target: Some(self.place().name.clone()),
                app: app.map(|app| self.fleet.project.apps[app].name.clone()),
                check,
            })
        };
        let versions = match self.versions().await {
            Ok(versions) => versions,
            Err(error) => {
                let checks =
                    Check::failed("cannot connect", &error, "check how the target is named");
                return about(None, checks).collect();
            }
        };
        let releases = (apps.into_iter())
            .map(async |app| about(Some(app), Box::pin(self.check_release(app)).await));
        let releases = join_all(releases).await.into_iter().flatten();
        about(None, versions).chain(releases).collect()
    }

    /// A target that is too old is refused when it is connected to.
    async fn versions(&self) -> Result<Vec<Check>> {
        let found = |product: &str, full: &str, detail: String| match version(full) {
            Some((_, (major, minor))) => Check::ok(format!("{product} {major}.{minor}"), detail),
            None => Check::ok(product, detail),
        };
        if let Access::Hosts(hosts) = &self.place().access {
            let driver = Box::pin(self.reach_hosts(hosts)).await?;
            let each =
                |(host, full): (&str, &str)| found("Docker", full, format!("{full} on {host}"));
            return Ok(driver.versions().map(each).collect());
        }
        let full = self.cluster().await?.version().await?;
        Ok(vec![found("Kubernetes", &full, full.clone())])
    }

    async fn check_release(&self, app: usize) -> Vec<Check> {
        let rendered = async {
            let (source, home) = self.rendering(app, false).await?;
            Error::all(source.errors).map(|()| (source.desired, home))
        };
        let (desired, home) = match rendered.await {
            Ok(rendered) => rendered,
            Err(error) => return Check::failed("cannot render the source", &error, TRY_A_PLAN),
        };
        let checks = self.check_rights(app, &desired, home).await;
        checks.unwrap_or_else(|error| Check::failed("cannot read the release", &error, TRY_A_PLAN))
    }

    async fn check_rights(
        &self,
        app: usize,
        desired: &Desired,
        home: String,
    ) -> Result<Vec<Check>> {
        let address = Address {
            namespace: home,
            ..self.fleet.address(self.key(app))
        };
        // On a cluster, looking for the record would already take the rights that are in question.
        let Opened { driver, .. } = match self.place().access {
            Access::Hosts(_) => self.open_record(app, Opening::Read).await?,
            _ => self.open_leftover(&address).await?,
        };
        let comes_later = !self.fleet.project.apps[app].depends_on.is_empty();
        let mut checks = driver.check(desired, comes_later).await?;
        if !checks.iter().any(Check::is_problem) {
            driver.read_record().await?;
            checks.push(Check::ok("may plan and apply", ""));
        }
        Ok(checks)
    }
}
