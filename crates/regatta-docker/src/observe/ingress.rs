//! Compares each host's proxy with the routes of the services that the host is to run.

use std::collections::{BTreeMap, BTreeSet};

use regatta_core::compose::{self, SERVICE, ingress_network};
use regatta_core::diff::{Difference, Edit};
use regatta_core::digest::Digest;
use regatta_core::error::Category;
use regatta_core::object::ObjectId;
use regatta_core::operation::Kind;
use regatta_core::path::FieldPath;
use regatta_core::placement::Port;
use regatta_core::survey::{Divergence, Gap, Observation, Pending, Trial};
use regatta_core::{Error, Result};
use serde_json::json;

use super::services::Course;
use super::{Need, Observer, chore, pending};
use crate::images::Pin;
use crate::proxy::{self, Config, Upstream, abridged};
use crate::task::{Task, routable};

pub struct Ingress {
    host: usize,
    pub config: Config,
    /// The proxy's image, if the host needs a proxy and has none: its name, platform and pin.
    image: Option<(String, String, Pin)>,
    /// The release's services that hold the proxy's ports now.
    holders: Vec<ObjectId>,
}

impl Ingress {
    pub(super) fn need(&self) -> Option<Need> {
        self.image.clone().map(|(name, platform, pin)| Need {
            host: self.host,
            name,
            platform,
            pin,
        })
    }

    pub fn waits_for_ports(&self) -> bool {
        !self.holders.is_empty()
    }
}

impl Observer<'_> {
    /// One for each host.
    pub(super) async fn ingress(
        &self,
        courses: &[Course],
        errors: &mut Vec<Error>,
    ) -> Result<Vec<Ingress>> {
        let mut all = Vec::new();
        for host in 0..self.holdings.len() {
            all.push(Ingress {
                host,
                config: self.config(host, courses, errors),
                image: None,
                holders: Vec::new(),
            });
        }
        let checks = all
            .iter_mut()
            .filter(|ingress| !ingress.config.caddyfile.is_empty())
            .map(|ingress| self.check(ingress, courses));
        for error in futures::future::join_all(checks)
            .await
            .into_iter()
            .filter_map(Result::err)
        {
            if error.is(Category::Unreachable) {
                return Err(error);
            }
            errors.push(error);
        }
        Ok(all)
    }

    fn config(&self, host: usize, courses: &[Course], errors: &mut Vec<Error>) -> Config {
        let app = self.release.app();
        let published = || {
            courses
                .iter()
                .filter(|course| course.placed.replicas[host] > 0 && course.service.is_published())
        };
        let replicas = |name: &str| {
            published()
                .find(|course| course.service.name() == name)
                .map(|course| course.placed.replicas[host])
        };
        let mut config = Config::default();
        let mut services: Vec<_> = published().map(|course| course.service.clone()).collect();
        // A service of an inactive profile keeps running, so it keeps its routes.
        let dormant = self
            .release
            .settings
            .circumstances
            .dormant
            .iter()
            .filter_map(|id| self.written.get(&id.handle()));
        let running = |name: &str| {
            Some(routable(&self.holdings[host].replicas, app, host, name).len())
                .filter(|count| *count > 0)
        };
        services.extend(
            dormant
                .filter(|object| object.id.kind == SERVICE && running(&object.id.name).is_some())
                .map(|object| object.clone().into()),
        );
        services.sort_by(|a, b| a.name().cmp(b.name()));
        for service in &services {
            errors.extend(
                config
                    .add(app, service, &|name| {
                        replicas(name).or_else(|| running(name))
                    })
                    .err()
                    .map(|error| service.object.blame(error)),
            );
        }
        config
    }

    async fn check(&self, ingress: &mut Ingress, courses: &[Course]) -> Result<()> {
        let (host, live) = (
            &self.release.hosts[ingress.host],
            &self.holdings[ingress.host].proxy,
        );
        if let Some(live) = live.as_ref().filter(|live| live.is_running()) {
            if live.caddyfile() == ingress.config.caddyfile {
                return Ok(());
            }
            let checked = proxy::check(&host.engine, self.release.app(), &ingress.config).await;
            return checked.map_err(|error| error.hint("correct x-caddy, and check that no other app on the host has the same hostname"));
        }

        let is_wanted = |port: &Port| proxy::ports().iter().any(|own| own.clashes_with(port));
        let here = courses
            .iter()
            .filter(|course| course.placed.replicas[ingress.host] > 0);
        let planned = here.flat_map(|course| {
            course
                .service
                .host_ports()
                .into_iter()
                .map(|port| (port, course.service.name().to_owned()))
        });
        if let Some((port, holder)) = self
            .taken_by_others(ingress.host)
            .into_iter()
            .chain(planned)
            .find(|(port, _)| is_wanted(port))
        {
            let error = Error::new(format!(
                "the proxy needs port {port} on {}, which is taken by {holder}",
                host.name()
            ));
            return Err(
                error.hint("free the port; what uses it can be published through x-ports too")
            );
        }
        let holders = self.holdings[ingress.host]
            .replicas
            .iter()
            .filter(|container| container.host_ports().iter().any(is_wanted));
        ingress.holders = holders
            .map(|container| compose::id(SERVICE, container.service()))
            .collect();
        if live.is_none() {
            let (name, platform) = (self.release.proxy_image(), host.platform());
            let pin = self
                .release
                .look_up(&name, &platform, false, true)
                .await
                .map_err(|error| error.context("the proxy needs an image (--proxy-image)"))?;
            ingress.image = Some((name, platform, pin));
        }
        Ok(())
    }

    /// The change that gets the proxy running and onto the app's network, if one is needed.
    pub(super) fn proxy(
        &self,
        ingress: &Ingress,
        prepared: &[ObjectId],
    ) -> Result<Option<Observation>> {
        let live = self.holdings[ingress.host].proxy.as_ref();
        let (gap, note) = match live {
            _ if ingress.config.caddyfile.is_empty()
                && live.is_none_or(|live| live.is_running() || live.files.is_empty()) =>
            {
                return Ok(None);
            }
            None => (
                Gap::Missing,
                "Caddy, on ports 80 and 443, for all apps on the host",
            ),
            Some(live) if !live.is_running() => (differs("state", "stopped", "running"), ""),
            Some(live) if live.container.is_on(&ingress_network(self.release.app())) => {
                return Ok(None);
            }
            Some(_) => (
                Gap::Differs {
                    divergences: Vec::new(),
                    adopted: false,
                },
                "joins the app's ingress network",
            ),
        };
        let image = ingress.image.clone().map(|(name, _, pin)| (name, pin));
        let body = json!({"image": image.as_ref().map(|(name, _)| name)});
        let (displaces, holders): (Vec<_>, Vec<_>) = ingress
            .holders
            .iter()
            .cloned()
            .partition(|id| self.is_retired(id));
        let notes = Some(note.to_owned())
            .filter(|note| !note.is_empty())
            .into_iter()
            .collect();
        let task = Task::Proxy {
            host: ingress.host,
            image,
            config: ingress.config.clone(),
        };
        chore(
            "Proxy",
            self.host_name(ingress.host),
            body,
            Pending {
                displaces,
                notes,
                ..pending(gap, task)
            },
            &[prepared, &holders].concat(),
        )
        .map(Some)
    }

    /// The change to the app's routes. It comes last, so that a route opens only to a service that
    /// works and closes only when the rest of the release has.
    pub(super) fn routes(
        &self,
        ingress: &Ingress,
        courses: &[Course],
        started: Option<&Observation>,
    ) -> Result<Option<Observation>> {
        let Ingress { host, config, .. } = ingress;
        let live = self.holdings[*host].proxy.as_ref();
        let old = live.map_or("", proxy::Live::caddyfile);
        let (gap, note) = if old != config.caddyfile {
            let note = if live.is_some() {
                "reloads Caddy, which can drop requests that are just arriving for any app on the host"
            } else {
                ""
            };
            (
                differs("caddyfile", &abridged(old), &abridged(&config.caddyfile)),
                note,
            )
        } else if let Some(key) = self.misdirected(ingress, courses) {
            (differs(key, "other containers", "the running ones"), "")
        } else if started.is_some() {
            (
                Gap::Differs {
                    divergences: Vec::new(),
                    adopted: false,
                },
                "points them at the running containers",
            )
        } else {
            return Ok(None);
        };
        let is_checked = config.caddyfile.is_empty() || live.is_some_and(proxy::Live::is_running);
        let pending = Pending {
            trial: if is_checked {
                Trial::Passed
            } else {
                Trial::Later("once the proxy runs".to_owned())
            },
            basis: Digest::of(&old.into()),
            notes: Some(note.to_owned())
                .filter(|note| !note.is_empty())
                .into_iter()
                .collect(),
            ..pending(
                gap,
                Task::Routes {
                    host: *host,
                    config: config.clone(),
                },
            )
        };
        let services = courses
            .iter()
            .map(|course| course.service.object.id.clone());
        let after: Vec<ObjectId> = services
            .chain(started.map(|proxy| proxy.entry.id.clone()))
            .collect();
        chore("Routes", self.host_name(*host), json!({}), pending, &after).map(Some)
    }

    /// An upstream whose slots are wrong, and that no rollout is about to rewrite.
    fn misdirected<'i>(
        &self,
        Ingress { host, config, .. }: &'i Ingress,
        courses: &[Course],
    ) -> Option<&'i str> {
        let holdings = &self.holdings[*host];
        let is_wrong = |(key, upstream): &(&String, &Upstream)| {
            let steps = courses
                .iter()
                .filter(|course| course.service.name() == upstream.service)
                .flat_map(|course| &course.steps);
            let wanted = proxy::slots(
                key,
                upstream,
                &routable(
                    &holdings.replicas,
                    self.release.app(),
                    *host,
                    &upstream.service,
                ),
            );
            let found: BTreeSet<_> = wanted
                .iter()
                .map(|(file, _)| {
                    holdings
                        .proxy
                        .as_ref()
                        .and_then(|live| live.files.get(file))
                })
                .collect();
            found != wanted.iter().map(|(_, address)| Some(address)).collect()
                && !steps
                    .clone()
                    .any(|step| step.host == *host && step.kind != Kind::UpdateInPlace)
        };
        config
            .upstreams
            .iter()
            .find(is_wrong)
            .map(|(key, _)| key.as_str())
    }

    /// The slots that a service's rollout has to keep right: its new ones, and those that lead to
    /// it until the Caddyfile changes. `None` if the host's proxy is not running.
    pub(super) fn upstreams(
        &self,
        Ingress { host, config, .. }: &Ingress,
        course: &Course,
    ) -> Option<Vec<(String, Upstream)>> {
        let live = self.holdings[*host]
            .proxy
            .as_ref()
            .filter(|live| live.is_running())?;
        let service = course.service.name();
        let own = config
            .upstreams
            .iter()
            .filter(|(_, upstream)| upstream.service == service);
        let mut upstreams: BTreeMap<String, Upstream> = own
            .map(|(key, upstream)| (key.clone(), upstream.clone()))
            .collect();
        for (file, address) in &live.files {
            let Some(((key, slot), (container, port))) =
                file.rsplit_once('.').zip(address.split_once(':'))
            else {
                continue;
            };
            let (Ok(slot), Ok(port)) = (slot.parse::<usize>(), port.parse()) else {
                continue;
            };
            if !config.upstreams.contains_key(key)
                && course.live.iter().any(|own| own.short_id() == container)
            {
                upstreams.entry(key.to_owned()).or_insert(Upstream {
                    service: service.to_owned(),
                    port,
                    slots: 0,
                });
            }
            upstreams
                .entry(key.to_owned())
                .and_modify(|upstream| upstream.slots = upstream.slots.max(slot + 1));
        }
        (!upstreams.is_empty()).then(|| upstreams.into_iter().collect())
    }
}

fn differs(field: &str, before: &str, after: &str) -> Gap {
    let difference = Difference {
        path: FieldPath::of(&[field]),
        edit: Edit::Changed(before.into(), after.into()),
    };
    Gap::Differs {
        divergences: vec![Divergence {
            difference,
            rival: None,
        }],
        adopted: false,
    }
}
