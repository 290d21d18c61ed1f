//! The changes around the services: all that must be in place before any container stops, the
//! routes after them, and the removal of what has left the source.

use std::sync::Arc;

use futures::future::try_join_all;
use regatta_core::Result;
use regatta_core::compose::ingress_network;
use regatta_core::object::Object;

use crate::container::{self, Container};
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
    pub async fn run(&self, release: &Release) -> Result<()> {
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
                try_join_all(
                    hosts
                        .iter()
                        .map(|host| resources::create(engine(host), app, object)),
                )
                .await?;
                try_join_all(
                    overlay_on
                        .iter()
                        .map(|host| resources::create_overlay(engine(host), app, object)),
                )
                .await
                .map(drop)
            }
            Self::Proxy {
                host,
                image,
                config,
            } => {
                let reference = try_join_all(
                    image
                        .iter()
                        .map(|(name, pin)| images::reference(engine(host), name, pin)),
                )
                .await?;
                proxy::start(engine(host), app, reference.first().map(String::as_str)).await?;
                proxy::check(engine(host), app, config).await
            }
            Self::Routes { host, config } => {
                let replicas = Container::replicas(
                    engine(host),
                    *host,
                    &container::list(engine(host)).await?,
                    app,
                )
                .await?;
                let serving = |service: &str| routable(&replicas, app, *host, service);
                proxy::install(engine(host), app, config, serving).await?;
                if config.caddyfile.is_empty() {
                    proxy::remove_if_idle(engine(host)).await
                } else {
                    Ok(())
                }
            }
            Self::RemoveService { name, containers } => {
                let remove = async |old: &Container| {
                    let engine = engine(&old.host);
                    if old.is_on(&ingress_network(app)) {
                        // The proxy may be gone with the last route.
                        drop(
                            proxy::switch(
                                engine,
                                app,
                                &[],
                                &[],
                                Some((old, crate::rollout::DRAIN)),
                            )
                            .await,
                        );
                    }
                    container::stop(engine, old.id()).await?;
                    container::remove(engine, old.id()).await?;
                    scratch::sweep(engine, app, name).await?;
                    files::sweep(engine, app, name).await
                };
                try_join_all(containers.iter().map(remove)).await.map(drop)
            }
            Self::RemoveResource { kind, places } => try_join_all(
                places
                    .iter()
                    .map(|(host, name)| resources::delete(engine(host), kind, name)),
            )
            .await
            .map(drop),
        }
    }
}

/// The names by which a host's proxy reaches the containers of a service. One that is between two
/// runs counts, since nothing would put it back when it is up again.
pub fn routable(replicas: &[Container], app: &str, host: usize, service: &str) -> Vec<String> {
    let network = ingress_network(app);
    let own = replicas
        .iter()
        .filter(|container| container.host == host && container.service() == service);
    let reachable = own.filter(|container| {
        matches!(container.status(), "running" | "restarting") && container.is_on(&network)
    });
    reachable
        .map(|container| container.short_id().to_owned())
        .collect()
}
