//! The changes around the services: all that must be in place before any container stops, the
//! routes after them, and the removal of what has left the source.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::try_join_all;
use regatta_core::compose::ingress_network;
use regatta_core::object::Object;
use regatta_core::{Error, Result};

use crate::container::{self, Container};
use crate::engine::Engine;
use crate::images::{self, Delivery, Pin};
use crate::release::Release;
use crate::{files, proxy, resources, scratch, swarm};

/// The payload of any change but one to a declared service.
pub enum Task {
    Swarm {
        manager: usize,
    },
    Image {
        name: String,
        deliveries: Vec<(usize, String, Pin, Delivery)>,
    },
    Resource {
        object: Arc<Object>,
        hosts: Vec<usize>,
        overlay_on: Option<usize>,
    },
    /// With an image, the host has no proxy yet.
    Proxy {
        host: usize,
        image: Option<(String, Pin)>,
        config: proxy::Config,
    },
    /// Has the routes validated where no proxy can run yet.
    Trial {
        host: usize,
        image: (String, Pin),
        config: proxy::Config,
    },
    Routes {
        host: usize,
        config: proxy::Config,
    },
    RemoveService {
        name: String,
        containers: Vec<Container>,
    },
    RemoveResource {
        kind: String,
        places: Vec<(usize, String)>,
    },
}

impl Task {
    pub async fn run(&self, release: &Release, warnings: &mut Vec<Error>) -> Result<()> {
        let (app, engine) = (release.app(), |host: &usize| &release.hosts[*host].engine);
        match self {
            Self::Swarm { manager } => swarm::form(&release.hosts, *manager).await,
            Self::Image { name, deliveries } => {
                let deliver = deliveries.iter().map(|(host, platform, pin, how)| {
                    release.deliver(&release.hosts[*host], name, platform, pin, *how)
                });
                try_join_all(deliver).await.map(drop)
            }
            Self::Resource {
                object,
                hosts,
                overlay_on,
            } => {
                let create = |host| resources::create(engine(host), app, object);
                try_join_all(hosts.iter().map(create)).await?;
                match overlay_on {
                    Some(manager) => resources::create_overlay(engine(manager), app, object).await,
                    None => Ok(()),
                }
            }
            Self::Proxy {
                host,
                image,
                config,
            } => {
                let reference = match image {
                    Some((name, pin)) => Some(images::reference(engine(host), name, pin).await?),
                    None => None,
                };
                proxy::start(engine(host), app, reference.as_deref()).await?;
                proxy::check(engine(host), app, config).await
            }
            Self::Trial {
                host,
                image: (name, pin),
                config,
            } => {
                let image = images::reference(engine(host), name, pin).await?;
                scratch::try_routes(engine(host), app, &image, &config.caddyfile()).await
            }
            Self::Routes { host, config } => route(engine(host), *host, app, config).await,
            Self::RemoveService { name, containers } => {
                let remove = |old| remove(release, old);
                try_join_all(containers.iter().map(remove)).await?;
                let hosts: BTreeSet<usize> = containers.iter().map(|old| old.host).collect();
                for host in &hosts {
                    scratch::sweep(engine(host), app, name).await?;
                    files::sweep(engine(host), app, name).await?;
                }
                Ok(())
            }
            Self::RemoveResource { kind, places } => {
                let delete = places
                    .iter()
                    .map(|(host, name)| resources::delete(engine(host), app, kind, name));
                warnings.extend(try_join_all(delete).await?.into_iter().flatten());
                Ok(())
            }
        }
    }
}

async fn route(engine: &Engine, host: usize, app: &str, config: &proxy::Config) -> Result<()> {
    let listed = container::list(engine).await?;
    let replicas = Container::replicas(engine, host, &listed, app).await?;
    let serving = |service: &str| routable(&replicas, app, host, service);
    proxy::install(engine, app, config, serving).await?;
    if config.caddyfile().is_empty() {
        proxy::remove_if_idle(engine, app).await?;
    }
    Ok(())
}

async fn remove(release: &Release, old: &Container) -> Result<()> {
    let (engine, app) = (&release.hosts[old.host].engine, release.app());
    if old.is_on(&ingress_network(app)) {
        // The proxy may be gone with the last route.
        drop(proxy::switch(engine, app, &[], &[], Some((old, proxy::DRAIN))).await);
    }
    container::stop(engine, old.id()).await?;
    container::remove(engine, old.id()).await
}

/// The names by which a host's proxy reaches the containers of a service. One that is between two
/// runs counts, since nothing would put it back when it is up again.
pub fn routable(replicas: &[Container], app: &str, host: usize, service: &str) -> Vec<String> {
    let network = ingress_network(app);
    replicas
        .iter()
        .filter(|container| container.host == host && container.service() == service)
        .filter(|container| container.is_up() && container.is_on(&network))
        .map(|container| container.short_id().to_owned())
        .collect()
}
