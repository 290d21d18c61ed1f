//! Compares each host's proxy with the routes of the services that the host is to run.

use std::collections::BTreeSet;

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

use super::course::Course;
use super::{Need, Observer, chore, no_field, pending};
use crate::images::Pin;
use crate::proxy::{self, Config, Slots, Upstream, abridged};
use crate::task::{Task, routable};

const NEW_PROXY: &str = "Caddy, on ports 80 and 443, for all apps on the host";
const HAND_OVER: &str = "these ports are closed from when their service stops until Caddy is up";
const TRIAL: &str = "has Caddy validate the routes before anything stops";
const RELOAD: &str =
    "reloads Caddy, which can drop requests that are just arriving for any app on the host";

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
            .filter(|ingress| !ingress.config.caddyfile().is_empty())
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
        let running = |name: &str| {
            let count = routable(&self.holdings[host].replicas, app, host, name).len();
            (count > 0).then_some(count)
        };
        // A service of an inactive profile keeps running, so it keeps its routes.
        for id in &self.release.settings.circumstances.dormant {
            if id.kind == SERVICE && running(&id.name).is_some() {
                services.extend(self.written.get(&id.handle()).cloned().map(Into::into));
            }
        }
        services.sort_by(|a, b| a.name().cmp(b.name()));
        let count = |name: &str| replicas(name).or_else(|| running(name));
        for service in &services {
            if let Err(error) = config.add(app, service, &count) {
                errors.push(service.object.blame(error));
            }
        }
        config
    }

    async fn check(&self, ingress: &mut Ingress, courses: &[Course]) -> Result<()> {
        let (host, live) = (
            &self.release.hosts[ingress.host],
            &self.holdings[ingress.host].proxy,
        );
        if let Some(live) = live.as_ref().filter(|live| live.is_running()) {
            if live.caddyfile() == ingress.config.caddyfile() {
                return Ok(());
            }
            return proxy::check(&host.engine, self.release.app(), &ingress.config).await;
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
        let mut taken = self.taken_by_others(ingress.host);
        // A paused proxy holds its own ports.
        if matches!(live, Some(live) if live.container.status() == "paused") {
            taken.clear();
        }
        taken.extend(planned);
        if let Some((port, holder)) = taken.iter().find(|(port, _)| is_wanted(port)) {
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

    /// A new proxy that has to wait for its ports would find a mistake in the routes only after the
    /// service that held them is gone.
    pub(super) fn trial(
        &self,
        ingress: &Ingress,
        prepared: &[ObjectId],
    ) -> Result<Option<Observation>> {
        let Some((name, _, pin)) = ingress.image.clone().filter(|_| ingress.waits_for_ports())
        else {
            return Ok(None);
        };
        let task = Task::Trial {
            host: ingress.host,
            image: (name, pin),
            config: ingress.config.clone(),
        };
        let pending = Pending {
            notes: vec![TRIAL.to_owned()],
            ..pending(Gap::Missing, task)
        };
        chore(
            "Trial",
            self.host_name(ingress.host),
            json!({}),
            pending,
            prepared,
        )
        .map(Some)
    }

    /// The change that gets the proxy running and onto the app's network, if one is needed.
    pub(super) fn proxy(
        &self,
        ingress: &Ingress,
        prepared: &[ObjectId],
    ) -> Result<Option<Observation>> {
        let live = self.holdings[ingress.host].proxy.as_ref();
        let network = ingress_network(self.release.app());
        let has_nothing_to_remove = live.is_none_or(|it| it.is_running() || it.files.is_empty());
        if ingress.config.caddyfile().is_empty() && has_nothing_to_remove {
            return Ok(None);
        }
        let (gap, note) = match live {
            None => (Gap::Missing, Some(NEW_PROXY)),
            Some(live) if !live.is_running() => {
                (differs("state", live.container.status(), "running"), None)
            }
            Some(live) if live.container.is_on(&network) => return Ok(None),
            Some(_) => (no_field(), Some("joins the app's ingress network")),
        };
        let image = ingress.image.clone().map(|(name, _, pin)| (name, pin));
        let body = json!({"image": image.as_ref().map(|(name, _)| name)});
        let (displaces, holders): (Vec<_>, Vec<_>) = ingress
            .holders
            .iter()
            .cloned()
            .partition(|id| self.is_retired(id));
        let hand_over = ingress.waits_for_ports().then_some(HAND_OVER);
        let notes = note.into_iter().chain(hand_over).map(Into::into).collect();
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
        let (gap, note) = if old != config.caddyfile() {
            let gap = differs("caddyfile", &abridged(old), &abridged(&config.caddyfile()));
            (gap, live.map(|_| RELOAD))
        } else if let Some(key) = self.misdirected(ingress, courses) {
            (
                differs(key, "another port or other containers", "as declared"),
                None,
            )
        } else if started.is_some() {
            (no_field(), Some("points them at the running containers"))
        } else {
            return Ok(None);
        };
        let is_checked = config.caddyfile().is_empty() || live.is_some_and(proxy::Live::is_running);
        let pending = Pending {
            trial: if is_checked {
                Trial::Passed
            } else {
                Trial::Later("once the proxy runs".to_owned())
            },
            basis: Digest::of(&old.into()),
            notes: note.into_iter().map(Into::into).collect(),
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

    /// An upstream whose slots are wrong, and that no rollout is sure to leave right.
    fn misdirected<'i>(
        &self,
        Ingress { host, config, .. }: &'i Ingress,
        courses: &[Course],
    ) -> Option<&'i str> {
        let (holdings, app) = (&self.holdings[*host], self.release.app());
        let live = holdings.proxy.as_ref()?;
        let is_wrong = |(key, upstream): &(&String, &Upstream)| {
            let (own, others): (Vec<_>, Vec<_>) = courses
                .iter()
                .partition(|course| course.service.name() == upstream.service);
            let is_rewritten = own
                .iter()
                .flat_map(|course| &course.steps)
                .any(|step| step.host == *host && step.kind != Kind::UpdateInPlace);
            let changes_hands = others.iter().any(|other| leads_to(live, key, other));

            let serving = routable(&holdings.replicas, app, *host, &upstream.service);
            let files = upstream.files(key, &serving);
            let wanted: BTreeSet<_> = files.iter().map(|(_, address)| Some(address)).collect();
            let found: BTreeSet<_> = files.iter().map(|(file, _)| live.files.get(file)).collect();
            changes_hands || (found != wanted && !is_rewritten)
        };
        let (key, _) = config.upstreams.iter().find(is_wrong)?;
        Some(key)
    }

    /// The slots that a service's rollout has to keep right: its new ones, and those that lead to
    /// it until the routes change. `None` if the host's proxy is not running.
    pub(super) fn upstreams(
        &self,
        Ingress { host, config, .. }: &Ingress,
        course: &Course,
    ) -> Option<Vec<Slots>> {
        let live = self.holdings[*host].proxy.as_ref();
        let live = live.filter(|live| live.is_running())?;
        let service = course.service.name();
        let mut keys: BTreeSet<&str> = live.keys().collect();
        keys.extend(config.upstreams.keys().map(String::as_str));

        let slots = |key: &str| {
            let now = live.slots(key);
            let former_port = now.first().map(|(_, port)| *port);
            let (port, count) = match config.upstreams.get(key) {
                Some(own) if own.service == service => (own.port, own.slots),
                // The proxy cannot reach its new containers, so the next owner's are better.
                Some(_) if !course.service.is_published() => return None,
                _ if leads_to(live, key, course) => (former_port?, 0),
                _ => return None,
            };
            let upstream = Upstream {
                service: service.to_owned(),
                port,
                slots: count.max(now.len()),
            };
            Some(Slots {
                key: key.to_owned(),
                upstream,
                former_port: former_port.unwrap_or(port),
            })
        };
        let all: Vec<Slots> = keys.into_iter().filter_map(slots).collect();
        (!all.is_empty()).then_some(all)
    }
}

fn leads_to(proxy: &proxy::Live, key: &str, course: &Course) -> bool {
    let is_own = |name: &str| course.live.iter().any(|own| own.short_id() == name);
    proxy.slots(key).into_iter().any(|(name, _)| is_own(name))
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
