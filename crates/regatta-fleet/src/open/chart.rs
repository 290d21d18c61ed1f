//! Renders a chart with the facts of its cluster, so that the same inputs give the same objects.
//!
//! A chart may generate passwords and keys. What it generated is in the stored revision, and stays
//! until the chart or its values change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use futures::future::try_join_all;
use regatta_core::desired::{ChartRender, Desired, Provenance};
use regatta_core::diff::diff;
use regatta_core::digest::Digest;
use regatta_core::driver::Driver;
use regatta_core::object::{Object, ObjectId, items, text};
use regatta_core::record::{Record, Revision};
use regatta_core::target::Access;
use regatta_core::{Error, Result, hook};
use regatta_kube::{Cluster, Foreseen, IN_CLUSTER};
use regatta_source::recipe::{Recipe, ValuesFrom};
use regatta_source::render::{self, ClusterAccess, Facts, Rendered};
use regatta_source::values;
use serde_json::{Map, Value};
use tokio::sync::OnceCell;

use super::cluster::scopes;
use super::{Source, Visit};
use crate::blocking;

const MOST_REMEMBERED: usize = 256;

/// By the digests of inputs and contents, so that equal revisions are read from one target only.
#[derive(Default)]
pub struct StoredRenders(Mutex<HashMap<(Digest, Digest), Loading>>);

type Loading = Arc<OnceCell<Desired>>;

impl Visit<'_> {
    pub async fn facts(
        &self,
        recipe: &Recipe,
        namespace: &str,
        foreseen: &[Foreseen],
    ) -> Result<Facts> {
        let cluster = self.cluster().await?;
        let values = (recipe.values_from.iter()).map(|from| values_from(cluster, from, namespace));
        let (version, cluster_values) =
            futures::try_join!(cluster.version(), try_join_all(values))?;
        let mut api_versions = cluster.api_versions();
        let brought = foreseen.iter().flat_map(|app| &app.objects);
        for name in brought.flat_map(|definition| served_by(definition)) {
            Arc::make_mut(&mut api_versions).insert(name);
        }
        let context = match &self.place().access {
            Access::Cluster(context) if context != IN_CLUSTER => Some(context.clone()),
            _ => None,
        };
        let kubeconfig = self.fleet.settings.kubeconfig.clone();
        Ok(Facts {
            namespace: namespace.to_owned(),
            kube_version: Some(version),
            api_versions,
            is_upgrade: false,
            cluster: Some(ClusterAccess {
                kubeconfig,
                context,
            }),
            cluster_values,
        })
    }

    pub(super) async fn chart(
        &self,
        driver: &dyn Driver,
        recipe: &Arc<Recipe>,
        provenance: Provenance,
        foreseen: &[Foreseen],
    ) -> Result<Source> {
        let (cluster, address) = (self.cluster().await?, driver.address());
        let (mut facts, record) = futures::try_join!(
            self.facts(recipe, &address.namespace, foreseen),
            cluster.record(&address.app, &address.namespace)
        )?;
        let recipe = &with_fetched_secrets(recipe, &facts);
        let (sources, asked) = (
            Arc::clone(&self.fleet.sources),
            (Arc::clone(recipe), facts.clone()),
        );
        let chart = blocking(move || sources.renderer.chart(&asked.0, &asked.1)).await?;
        let chart = chart.ok_or_else(|| Error::new("the source is no chart"))?;
        let current = record.as_ref().and_then(Record::current);
        let earlier = current.and_then(|revision| {
            let render = revision.provenance.chart.as_ref()?;
            (render.inputs == chart.render.inputs).then_some((revision, render))
        });
        facts.is_upgrade = match (earlier, &record) {
            (Some((_, render)), _) => render.is_upgrade,
            (None, Some(record)) if current.is_some() => {
                (record.revisions.iter()).any(|revision| revision.outcome.is_success())
            }
            _ => {
                let name = &recipe.location.release_name;
                cluster.has_helm_release(&address.namespace, name).await?
            }
        };
        let provenance = Provenance {
            chart: Some(ChartRender {
                is_upgrade: facts.is_upgrade,
                ..chart.render.clone()
            }),
            has_secrets: !recipe.secrets.is_empty(),
            ..provenance
        };
        let stored = async || {
            let (revision, render) = earlier?;
            self.fleet
                .sources
                .stored
                .load(driver, revision, render)
                .await
        };
        if !chart.reads_cluster
            && earlier.is_some_and(|(_, render)| render.facts == chart.render.facts)
            && let Some(stored) = stored().await
        {
            return Ok(Source::new(stored, recipe, provenance));
        }

        let place = |rendered: &Rendered| {
            let scopes = scopes(cluster, &rendered.manifests.objects, foreseen);
            Source::placed(
                rendered,
                &scopes,
                &address.namespace,
                recipe,
                provenance.clone(),
            )
        };
        let fresh = place(&*self.render(recipe, facts.clone()).await?);
        let differs =
            |(revision, _): (&Revision, _)| revision.inputs().1 != fresh.desired.contents();
        if !earlier.is_some_and(differs) {
            return Ok(fresh);
        }
        let Some(stored) = stored().await else {
            return Ok(fresh);
        };
        let (sources, asked) = (Arc::clone(&self.fleet.sources), Arc::clone(recipe));
        let again = blocking(move || sources.renderer.render_anew(&asked, &facts)).await?;
        let (first, second) = (&fresh.desired, place(&again).desired);
        let desired = Desired {
            objects: steadied(&first.objects, &second.objects, &stored.objects),
            hooks: steadied(&first.hooks, &second.hooks, &stored.hooks),
            ..Desired::default()
        };
        Ok(Source {
            desired: Source::new(desired, recipe, provenance).desired,
            ..fresh
        })
    }
}

impl StoredRenders {
    /// `None` if the revision's run ended before it stored its contents.
    async fn load(
        &self,
        driver: &dyn Driver,
        revision: &Revision,
        render: &ChartRender,
    ) -> Option<Desired> {
        let cell = {
            let mut cells = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if cells.len() >= MOST_REMEMBERED {
                cells.clear();
            }
            Arc::clone(
                cells
                    .entry((render.inputs, revision.inputs().1))
                    .or_default(),
            )
        };
        let load = cell.get_or_try_init(|| driver.load_revision(revision.number));
        let Desired { objects, hooks, .. } = load.await.ok()?;
        Some(Desired {
            objects: objects.clone(),
            hooks: hooks.clone(),
            ..Desired::default()
        })
    }
}

pub fn with_fetched_secrets(recipe: &Arc<Recipe>, facts: &Facts) -> Arc<Recipe> {
    let mut recipe = Arc::clone(recipe);
    if !recipe.values_from.is_empty() {
        Arc::make_mut(&mut recipe).secrets = render::secrets(&recipe, facts);
    }
    recipe
}

/// `first`, with whatever differs from `second` taken from `stored`: that part is generated.
fn steadied(
    first: &[Arc<Object>],
    second: &[Arc<Object>],
    stored: &[Arc<Object>],
) -> Vec<Arc<Object>> {
    fn index(objects: &[Arc<Object>]) -> HashMap<(&ObjectId, &str), &Object> {
        objects.iter().map(|it| (key(it), &**it)).collect()
    }
    /// Hooks of different events may share a name.
    fn key(object: &Object) -> (&ObjectId, &str) {
        let annotations = &object.body()["metadata"]["annotations"];
        (&object.id, text(&annotations[hook::ANNOTATION]))
    }
    let (declared, second, former) = (index(first), index(second), index(stored));
    let mut spare: Vec<_> = (stored.iter())
        .filter(|it| !declared.contains_key(&key(it)))
        .collect();
    let steady = |object: &Arc<Object>| match (second.get(&key(object)), former.get(&key(object))) {
        // Its very name is generated.
        (None, _) => match spare.iter().position(|it| it.id.kind == object.id.kind) {
            Some(at) => Arc::clone(spare.remove(at)),
            None => Arc::clone(object),
        },
        (Some(other), Some(stored)) if other.digest() != object.digest() => {
            let mut body = object.body().clone();
            for difference in diff(object.body(), other.body()) {
                if let Some(value) = difference.path.get(stored.body()) {
                    difference.path.set(&mut body, value.clone());
                }
            }
            Arc::new(object.with_body(body).with_formulas_of(stored))
        }
        _ => Arc::clone(object),
    };
    first.iter().map(steady).collect()
}

/// The names by which a chart asks for what `definition` serves.
fn served_by(definition: &Object) -> Vec<String> {
    let spec = &definition.body()["spec"];
    let (group, kind) = (text(&spec["group"]), text(&spec["names"]["kind"]));
    let served = items(&spec["versions"])
        .iter()
        .filter(|it| it["served"] == true);
    let versions = served.map(|version| format!("{group}/{}", text(&version["name"])));
    versions
        .flat_map(|version| [format!("{version}/{kind}"), version])
        .collect()
}

async fn values_from(
    cluster: &Cluster,
    from: &ValuesFrom,
    home: &str,
) -> Result<Map<String, Value>> {
    let kind = if from.is_secret {
        "Secret"
    } else {
        "ConfigMap"
    };
    let (namespace, ValuesFrom { name, key, .. }) =
        (from.namespace.as_deref().unwrap_or(home), from);
    let place = format!("key {key} of {kind} {namespace}/{name}");
    let bytes = cluster
        .datum(kind, namespace, name, key)
        .await?
        .ok_or_else(|| {
            Error::new(format!("the values in {place} are missing"))
                .hint("create them, or apply the app that does first")
        })?;
    values::parse(&place, &bytes)
}

#[cfg(test)]
mod tests {
    use regatta_core::origin::Origin;
    use serde_json::json;

    use super::*;

    fn map(name: &str, key: &str, level: &str) -> Arc<Object> {
        let body = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name},
            "data": {"key": key, "level": level},
        });
        Arc::new(Object::new(body, Origin::named("test")).unwrap())
    }

    #[test]
    fn what_is_generated_stays_and_what_the_cluster_changed_goes_through() {
        let steadied = steadied(
            &[map("a", "x1", "new"), map("b-x1", "", "")],
            &[map("a", "x2", "new"), map("b-x2", "", "")],
            &[map("a", "x0", "old"), map("b-x0", "", "")],
        );
        let digests = |all: &[Arc<Object>]| all.iter().map(|it| it.digest()).collect::<Vec<_>>();
        assert_eq!(
            digests(&steadied),
            digests(&[map("a", "x0", "new"), map("b-x0", "", "")])
        );
    }

    #[test]
    fn hooks_of_one_name_are_told_apart_by_their_events() {
        let hooks = |key: &str| {
            ["pre-install", "pre-upgrade"].map(|event| {
                let map = map("a", &format!("{event}-{key}"), "");
                let mut body = map.body().clone();
                body["metadata"]["annotations"][hook::ANNOTATION] = event.into();
                Arc::new(map.with_body(body))
            })
        };
        let stored = hooks("x0");
        let steadied = steadied(&hooks("x1"), &hooks("x2"), &stored);
        assert_eq!(steadied[0].body(), stored[0].body());
        assert_eq!(steadied[1].body(), stored[1].body());
    }
}
