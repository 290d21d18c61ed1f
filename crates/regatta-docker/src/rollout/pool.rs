//! The containers of a service that take requests, and the slots of the proxy that lead to them.

use std::time::Duration;

use regatta_core::Result;
use regatta_core::compose::ingress_network;

use super::Rollout;
use crate::container::Container;
use crate::proxy::{self, DRAIN, Slots};
use crate::release::Release;

/// While the only replica drains, new requests wait, and Caddy lets them wait for 5 s.
const SHORT_DRAIN: Duration = Duration::from_secs(2);

pub struct Pool<'a> {
    release: &'a Release,
    plan: &'a Rollout,
    serving: Vec<Container>,
}

impl<'a> Pool<'a> {
    pub fn new(release: &'a Release, plan: &'a Rollout) -> Self {
        let serving = plan.live.iter().filter(|old| old.is_serving());
        Self {
            release,
            plan,
            serving: serving.cloned().collect(),
        }
    }

    pub fn has(&self, container: &Container) -> bool {
        self.serving.iter().any(|own| own.id() == container.id())
    }

    pub fn serves_on(&self, host: usize) -> bool {
        self.serving.iter().any(|own| own.host == host)
    }

    /// It gets requests from the next switch on.
    pub fn add(&mut self, container: Container) {
        self.serving.push(container);
    }

    pub fn forget(&mut self, container: &Container) {
        self.serving.retain(|own| own.id() != container.id());
    }

    /// Takes a container out of the proxy, and lets its requests finish.
    pub async fn withdraw(&mut self, old: &Container) -> Result<()> {
        let was_serving = self.has(old);
        self.forget(old);
        let patience = if self.serves_on(old.host) {
            self.plan.service.grace().unwrap_or_default().max(DRAIN)
        } else {
            SHORT_DRAIN
        };
        let leaving = was_serving.then_some((old, patience));
        self.point(old.host, Slots::clone, leaving).await
    }

    pub async fn switch(&self, host: usize) -> Result<()> {
        self.point(host, Slots::clone, None).await
    }

    /// For old containers, which may listen on other ports than the new version.
    pub async fn switch_back(&self, host: usize) -> Result<()> {
        self.point(host, Slots::as_before, None).await
    }

    async fn point(
        &self,
        host: usize,
        version: fn(&Slots) -> Slots,
        leaving: Option<(&Container, Duration)>,
    ) -> Result<()> {
        let Some(slots) = &self.plan.upstreams[host] else {
            return Ok(());
        };
        let (engine, app) = (&self.release.hosts[host].engine, self.release.app());
        let network = ingress_network(app);
        let names: Vec<String> = self
            .serving
            .iter()
            .filter(|container| container.host == host && container.is_on(&network))
            .map(|container| container.short_id().to_owned())
            .collect();
        let slots: Vec<Slots> = slots.iter().map(version).collect();
        proxy::switch(engine, app, &slots, &names, leaving).await
    }
}
