//! Opens a release on a cluster: finds the namespace of its record, and places its objects.

use std::sync::Arc;
use std::time::Duration;

use regatta_core::desired::{Desired, Provenance, Scopes};
use regatta_core::names::dns_label;
use regatta_core::object::Object;
use regatta_core::plan::Address;
use regatta_core::{Error, Result};
use regatta_kube::{Cluster, Foreseen, Home, Opening, Settings};
use regatta_source::recipe::Recipe;
use regatta_source::render::{Facts, Rendered};

use super::{Inputs, Opened, Source, Visit, with};
use crate::blocking;

/// For how long the server goes by the kinds that a cluster has told it of.
const KINDS_LAST: Duration = Duration::from_secs(5);

impl Visit<'_> {
    pub async fn cluster(&self) -> Result<&Arc<Cluster>> {
        let connect = async || {
            let kubeconfig = self.fleet.settings.kubeconfig.as_deref();
            let connections = &self.fleet.connections;
            let cluster =
                Box::pin(connections.cluster(self.target, self.place(), kubeconfig)).await?;
            let view = match self.fleet.project.name.as_ref().zip(self.sharers.as_ref()) {
                Some((project, apps)) => cluster.sharing(project, apps.clone()),
                None => Arc::clone(&cluster),
            };
            Ok((cluster, view))
        };
        match self.cluster.get_or_init(connect).await {
            Ok((_, view)) => Ok(view),
            Err(error) => Err(error.clone()),
        }
    }

    pub(super) async fn open_on_cluster(&self, app: usize, inputs: Inputs<'_>) -> Result<Opened> {
        let name = self.name_on_cluster(app)?;
        let reading = async {
            let (recipe, provenance) = self.recipe(app, inputs.vars).await?;
            let rendered = self.render_unless_chart(&recipe).await?;
            Ok::<_, Error>((recipe, provenance, rendered))
        };
        let (read, cluster) = futures::join!(reading, self.cluster());
        let (recipe, provenance, rendered) = read?;
        let given = recipe.location.namespace.as_deref();
        let errors = rendered.as_ref().map_or(&[][..], |it| &it.manifests.errors);
        let cluster = cluster.map_err(|error| with(errors, error))?;
        if self.fleet.settings.served && may_need_newer_kinds(cluster, rendered.as_deref()) {
            Box::pin(cluster.refresh_kinds_older_than(KINDS_LAST)).await?;
        }
        let home = self.home(name, given, rendered.as_deref(), inputs.opening);
        let home = home.await.map_err(|error| with(errors, error))?;

        let namespace = home.namespace.clone();
        let mut opened = self.release(cluster, name, home, inputs.foreseen);
        opened.source = if let Some(rendered) = rendered {
            let scopes = scopes(cluster, &rendered.manifests.objects, inputs.foreseen);
            Source::placed(&rendered, &scopes, &namespace, &recipe, provenance)
        } else {
            let chart = self.chart(&*opened.driver, &recipe, provenance, inputs.foreseen);
            Box::pin(chart).await?
        };
        Ok(opened)
    }

    pub(super) async fn record_on_cluster(
        &self,
        app: usize,
        given: Option<String>,
        opening: Opening,
    ) -> Result<Opened> {
        let (name, settings) = (self.name_on_cluster(app)?, &self.fleet.settings);
        let mut rendered = None;
        if given.is_none() && !settings.is_sourceless {
            let reading = async {
                let (recipe, _) = self.recipe(app, &settings.vars).await?;
                let rendered = self.render_unless_chart(&recipe).await?;
                Error::all(rendered.iter().flat_map(|it| it.manifests.errors.clone()))?;
                Ok::<_, Error>(rendered)
            };
            // A project's release can be found without its source, and a rollback must not need it.
            rendered = match reading.await {
                Err(_) if self.fleet.project.name.is_some() => None,
                read => read?,
            };
        }
        let cluster = self.cluster().await?;
        let home = self.home(name, given.as_deref(), rendered.as_deref(), opening);
        Ok(self.release(cluster, name, home.await?, &[]))
    }

    pub(super) async fn leftover_on_cluster(&self, release: &Address) -> Result<Opened> {
        let home = self.home(
            &release.app,
            Some(&release.namespace),
            None,
            Opening::Change,
        );
        Ok(self.release(self.cluster().await?, &release.app, home.await?, &[]))
    }

    pub async fn render(&self, recipe: &Arc<Recipe>, facts: Facts) -> Result<Arc<Rendered>> {
        let (sources, recipe) = (Arc::clone(&self.fleet.sources), Arc::clone(recipe));
        blocking(move || sources.renderer.render(&recipe, &facts)).await
    }

    /// A chart needs its namespace first. Other sources may name theirs.
    async fn render_unless_chart(&self, recipe: &Arc<Recipe>) -> Result<Option<Arc<Rendered>>> {
        if recipe.is_chart() {
            return Ok(None);
        }
        self.render(recipe, Facts::default()).await.map(Some)
    }

    async fn home(
        &self,
        app: &str,
        given: Option<&str>,
        rendered: Option<&Rendered>,
        opening: Opening,
    ) -> Result<Home> {
        let cluster = self.cluster().await?;
        let objects = rendered.map_or(&[][..], |it| &it.manifests.objects);
        match cluster.home(given, objects)? {
            Some(home) if self.fleet.settings.namespace_is_implied => Ok(home.implied()),
            Some(home) => (cluster.check_is_not_elsewhere(app, &home).await).map(|()| home),
            // The namespace may be named by just the files that could not be read.
            None if rendered.is_some_and(|it| !it.manifests.errors.is_empty()) => {
                cluster.find_home(app, Opening::Read).await
            }
            None => cluster.find_home(app, opening).await,
        }
    }

    fn name_on_cluster(&self, app: usize) -> Result<&str> {
        let name = &self.fleet.project.apps[app].name;
        dns_label(name).map(|_| name.as_str()).map_err(|hint| {
            Error::usage(format!("`{name}` cannot name an app on a cluster")).hint(hint)
        })
    }

    fn release(
        &self,
        cluster: &Arc<Cluster>,
        app: &str,
        home: Home,
        foreseen: &[Foreseen],
    ) -> Opened {
        let settings = Settings {
            people: self.fleet.settings.people.clone(),
            health_rules: self.fleet.project.health.clone(),
            foreseen: foreseen.to_vec(),
        };
        let connection = self.cluster.get().and_then(|both| both.as_ref().ok());
        Opened {
            driver: Box::new(cluster.release(app, home, settings)),
            source: Source::default(),
            _connection: connection.map(|(connection, _)| Arc::clone(connection)),
        }
    }
}

impl Source {
    pub fn placed(
        rendered: &Rendered,
        scopes: &Scopes,
        namespace: &str,
        recipe: &Recipe,
        provenance: Provenance,
    ) -> Self {
        let (objects, hooks) = (rendered.manifests.objects.clone(), rendered.hooks.clone());
        let mut errors = rendered.manifests.errors.clone();
        let mut desired = Desired::place(objects, Vec::new(), scopes, namespace, &mut errors);
        desired.place_hooks(hooks, scopes, namespace, &mut errors);
        Self {
            errors,
            notes: rendered.manifests.notes.clone(),
            ..Self::new(desired, recipe, provenance)
        }
    }
}

/// A chart, which is not rendered yet, can ask which kinds there are.
fn may_need_newer_kinds(cluster: &Cluster, rendered: Option<&Rendered>) -> bool {
    let is_settled = |object: &Object| !object.id.is_custom() && cluster.serves(object);
    rendered.is_none_or(|it| !it.manifests.objects.iter().all(is_settled))
}

pub fn scopes(cluster: &Cluster, objects: &[Object], foreseen: &[Foreseen]) -> Scopes {
    let brought = foreseen.iter().flat_map(|app| &app.objects);
    let definitions = brought.map(AsRef::as_ref).chain(objects);
    let definitions = definitions.filter(|object| object.id.is_definition());
    cluster.scopes(&definitions.cloned().collect::<Vec<_>>())
}
