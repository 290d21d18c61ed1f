//! One release on one cluster, as the engine sees it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use jiff::Timestamp;
use regatta_core::binding::Identity;
use regatta_core::check::Check;
use regatta_core::desired::Desired;
use regatta_core::driver::{Depth, Driver, Receipt, Stored, Terms, Token};
use regatta_core::health::Rules;
use regatta_core::hook::Hook;
use regatta_core::logs::Logs;
use regatta_core::objects::Objects;
use regatta_core::packing::Unplaced;
use regatta_core::plan::{Address, Change};
use regatta_core::record::{Entry, Record};
use regatta_core::survey::{Predecessor, Survey, TriedHook};
use regatta_core::wait::Sighting;
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use crate::api::{Api, Request, Status};
use crate::cluster::{Cluster, Foreseen, Settings};
use crate::deferred::Deferred;
use crate::discovery::{Discovery, Resource, namespace_path};
use crate::marks::{Owner, People};
use crate::metadata::Partial;
use crate::{helm, hook, make, observe, rights, store, watch};

pub struct Release {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) owner: Owner,
    pub(crate) manager: String,
    pub(crate) people: People,
    pub(crate) health_rules: Rules,
    pub(crate) foreseen: Vec<Foreseen>,
    address: Address,
    placed_by_hand: bool,
    /// The record needs its namespace before the first change. If the source declares that
    /// namespace, it is created as declared.
    declared_home: Mutex<Option<Value>>,
    /// Kinds that the release's own definitions bring, which can be watched before they are served.
    promised: Mutex<Vec<Arc<Resource>>>,
    has_observed: AtomicBool,
    has_read: AtomicBool,
}

impl Release {
    pub(crate) fn new(
        cluster: Arc<Cluster>,
        owner: Owner,
        placed_by_hand: bool,
        settings: Settings,
    ) -> Self {
        let address = Address {
            app: owner.app.clone(),
            target: cluster.name.clone(),
            namespace: owner.namespace.clone(),
        };
        Self {
            manager: owner.manager(),
            cluster,
            owner,
            people: People::new(&settings.people),
            health_rules: settings.health_rules,
            foreseen: settings.foreseen,
            address,
            placed_by_hand,
            declared_home: Mutex::default(),
            promised: Mutex::default(),
            has_observed: AtomicBool::new(false),
            has_read: AtomicBool::new(false),
        }
    }

    pub(crate) fn api(&self) -> &Api {
        &self.cluster.api
    }

    pub(crate) fn place(&self, contents: Unplaced) -> Result<Desired> {
        contents.place(
            |objects| self.cluster.scopes(objects),
            &self.owner.namespace,
        )
    }

    pub(crate) fn declare_home(&self, namespace: Value) {
        *self
            .declared_home
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(namespace);
    }

    pub(crate) fn promise(&self, resource: &Arc<Resource>) {
        self.promised
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(Arc::clone(resource));
    }

    pub(crate) fn resource(&self, api_version: &str, kind: &str) -> Option<Arc<Resource>> {
        let promised = self.promised.lock().unwrap_or_else(PoisonError::into_inner);
        let found = promised
            .iter()
            .find(|found| found.api_version == api_version && found.kind == kind);
        found
            .cloned()
            .or_else(|| self.cluster.discovery().closest(api_version, kind))
    }

    /// The kinds as they are now. Those from connecting serve for the first survey only.
    pub(crate) async fn current_discovery(&self) -> Result<Arc<Discovery>> {
        if self.has_observed.swap(true, Ordering::Relaxed) {
            self.cluster.rediscover().await
        } else {
            Ok(self.cluster.discovery())
        }
    }

    async fn create_home(&self) -> Result<()> {
        let name = &self.owner.namespace;
        let declared = self
            .declared_home
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let bare = || json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let request = Request::apply(
            namespace_path(name),
            &self.manager,
            &declared.unwrap_or_else(bare),
        );
        let created = self.api().send(&request).await.map_err(Error::from);
        created
            .map(drop)
            .map_err(|error| error.context(format!("cannot create namespace {name}")))
    }
}

#[async_trait]
impl Driver for Release {
    fn address(&self) -> &Address {
        &self.address
    }

    fn now(&self) -> Timestamp {
        self.api().now()
    }

    async fn identity(&self) -> Result<Identity> {
        let uid = async |fact: &str, namespace: &str| match self
            .api()
            .find(namespace_path(namespace))
            .await
        {
            Ok(Some(reply)) => Ok(Some((
                fact.to_owned(),
                reply.json::<Partial>()?.metadata.uid,
            ))),
            Err(failure) if !failure.is(403) => Err(failure),
            _ => Ok(None),
        };
        let (cluster, home) = futures::try_join!(
            uid("cluster", "kube-system"),
            uid("namespace", &self.owner.namespace)
        )?;
        let server = ("server".to_owned(), self.api().server().to_owned());
        Ok(Identity(
            cluster.into_iter().chain(home).chain([server]).collect(),
        ))
    }

    fn new_record(&self) -> Record {
        Record::new(&self.owner.app, self.placed_by_hand)
    }

    async fn read_record(&self) -> Result<Option<Stored>> {
        // Whoever reads again waits for something to change.
        if self.has_read.swap(true, Ordering::Relaxed) {
            store::read(self.api(), &self.owner).await
        } else {
            self.cluster.stored(&self.owner).await
        }
    }

    async fn swap_record(
        &self,
        record: &Record,
        expected: Option<&Token>,
    ) -> Result<Option<Token>> {
        let swap = || store::swap(self.api(), &self.owner, record, expected);
        let swapped = match swap().await {
            Err(failure) if failure.status().is_some_and(Status::is_missing_namespace) => {
                self.create_home().await?;
                swap().await
            }
            other => other,
        };
        swapped.map_err(|failure| Error::from(failure).context("cannot write the release's record"))
    }

    async fn delete_record(&self, expected: &Token) -> Result<()> {
        store::delete(self.api(), &self.owner, expected).await
    }

    async fn save_revision(&self, number: u32, desired: &Desired) -> Result<()> {
        store::save_revision(self.api(), &self.owner, number, desired).await
    }

    async fn load_revision(&self, number: u32) -> Result<Desired> {
        let contents = store::load_revision(self.api(), &self.owner, number).await?;
        self.place(contents)
    }

    async fn retain_revisions(&self, numbers: &[u32]) -> Result<()> {
        store::retain_revisions(self.api(), &self.owner, numbers).await
    }

    async fn observe(&self, desired: &Desired, recorded: &[Entry], depth: Depth) -> Result<Survey> {
        observe::survey(self, desired, recorded, depth).await
    }

    async fn predecessor(&self, desired: &Desired) -> Result<Option<Predecessor>> {
        match &desired.provenance.chart {
            Some(chart) => helm::predecessor(self, &chart.release_name).await,
            None => Ok(None),
        }
    }

    async fn try_hooks(
        &self,
        hooks: Vec<Hook>,
        desired: &Desired,
        recorded: &[Entry],
    ) -> Result<Vec<TriedHook>> {
        observe::try_hooks(self, hooks, desired, recorded).await
    }

    async fn clear_hook(&self, change: &Change) -> Result<()> {
        hook::clear(self, change).await
    }

    async fn await_values(&self, change: &Change, timeout: Duration) -> Result<()> {
        match change.payload.read::<Deferred>() {
            Some(deferred) => deferred.evaluate(self, timeout).await,
            None => Ok(()),
        }
    }

    async fn make(&self, change: &Change, terms: Terms) -> Result<Receipt> {
        make::change(self, change, terms.finish).await
    }

    fn watch(&self, entries: Vec<Entry>) -> BoxStream<'_, Result<Vec<Sighting>>> {
        watch::sightings(self, entries)
    }

    fn logs(&self) -> &dyn Logs {
        self
    }

    async fn check(&self, desired: &Desired, comes_later: bool) -> Result<Vec<Check>> {
        rights::check(self, desired, comes_later).await
    }

    fn objects(&self) -> Option<&dyn Objects> {
        Some(self)
    }
}
