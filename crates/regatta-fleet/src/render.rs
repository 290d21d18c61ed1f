//! The objects that each release would get, without comparing them with anything.

use std::sync::Arc;

use regatta_core::desired::{Desired, Scopes};
use regatta_core::plan::Address;
use regatta_core::target::{Access, Hosts};
use regatta_core::{Error, Result};
use regatta_docker::Endpoint;
use regatta_source::recipe;
use regatta_source::render::{Facts, Rendered};

use crate::open::{Source, Visit, with_fetched_secrets};
use crate::{Fleet, Key, Selection};

pub struct Rendering {
    pub address: Address,
    /// With the notes on the source.
    pub result: Result<(Arc<Desired>, Vec<String>)>,
}

impl Fleet {
    pub async fn render(&self, selection: &Selection, is_offline: bool) -> Vec<Rendering> {
        let render = async |visit: &Visit<'_>, key: Key| Rendering {
            address: self.address(key),
            result: async {
                let (source, _) = visit.rendering(key.app, is_offline).await?;
                Error::all(source.errors)?;
                Ok((source.desired, source.notes))
            }
            .await,
        };
        self.visit_each(&selection.keys(&self.project), render)
            .await
    }
}

impl Visit<'_> {
    /// With the namespace of the release, if it has one.
    pub async fn rendering(&self, app: usize, is_offline: bool) -> Result<(Source, String)> {
        let (recipe, provenance) = self.recipe(app, &self.fleet.settings.vars).await?;
        if let recipe::Source::Compose(..) = recipe.source {
            let hosts = match &self.place().access {
                Access::Hosts(hosts) => hosts,
                _ => &Hosts::default(),
            };
            let is_remote = |url: &String| url.parse().is_ok_and(|it: Endpoint| !it.is_local());
            let project = self.compose(&recipe, hosts, hosts.urls.iter().any(is_remote));
            let rendered = Rendered {
                manifests: project.await?.manifests.clone(),
                hooks: Vec::new(),
            };
            let source = Source::placed(&rendered, &Scopes::default(), "", &recipe, provenance);
            return Ok((source, String::new()));
        }
        let cluster = if is_offline {
            None
        } else {
            Some(self.cluster().await?)
        };
        let given = recipe.location.namespace.as_deref();
        let fallback = cluster.map(|cluster| cluster.default_namespace());
        let namespace = given.or(fallback).unwrap_or("default").to_owned();
        let facts = match cluster {
            Some(_) if recipe.is_chart() => self.facts(&recipe, &namespace, &[]).await?,
            _ => Facts {
                namespace,
                ..Facts::default()
            },
        };
        let recipe = with_fetched_secrets(&recipe, &facts);
        let rendered = self.render(&recipe, facts).await?;
        let objects = &rendered.manifests.objects;
        let scopes = cluster.map_or_else(|| Scopes::built_in(objects), |it| it.scopes(objects));
        // With several namespaces named, only an object that names none needs one to be picked.
        let named = scopes.sole_namespace(objects).unwrap_or_default();
        let named = named.as_deref().filter(|_| !recipe.is_chart());
        let home = given.or(named).or(fallback).unwrap_or_default();
        let source = Source::placed(&rendered, &scopes, home, &recipe, provenance);
        Ok((source, home.to_owned()))
    }
}
