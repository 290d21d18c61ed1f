//! One release on a group of Docker hosts, as the engine sees it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use futures::stream::BoxStream;
use jiff::Timestamp;
use regatta_core::binding::Identity;
use regatta_core::compose::Circumstances;
use regatta_core::desired::{Desired, Scopes};
use regatta_core::digest::Digest;
use regatta_core::driver::{Depth, Driver, Receipt, Stored, Terms, Token};
use regatta_core::logs::Logs;
use regatta_core::object::{Object, text};
use regatta_core::plan::{Address, Change};
use regatta_core::record::{Entry, Record};
use regatta_core::survey::Survey;
use regatta_core::wait::Sighting;
use regatta_core::{Error, Result, packing};
use tokio::sync::{OnceCell, watch as channel};

use crate::container::{self, Container};
use crate::ending::Ending;
use crate::endpoint::Endpoint;
use crate::host::Host;
use crate::readiness::Counted;
use crate::rollout::Rollout;
use crate::store::{Anonymous, Layout, Store};
use crate::task::Task;
use crate::{observe, watch};

#[derive(Default)]
pub struct Settings {
    pub proxy_image: Option<String>,
    pub allow_swarm: bool,
    /// Hosts of the release that are given up, with all that is on them.
    pub forget: Vec<String>,
    pub circumstances: Circumstances,
}

pub struct Release {
    /// In the order of their names.
    pub(crate) hosts: Vec<Host>,
    pub(crate) settings: Settings,
    address: Address,
    layout: Mutex<Layout>,
    /// By service, as last observed. They can change while a container stays.
    endings: Mutex<HashMap<String, Ending>>,
    local: OnceCell<Option<Host>>,
    pub(crate) has_observed: AtomicBool,
    is_holding: AtomicBool,
    /// How many changes have been made.
    pub(crate) changes: channel::Sender<u64>,
    pub(crate) at_work: AtomicUsize,
    pub(crate) starting: AtomicUsize,
}

impl Release {
    /// Every host has to answer: what is on one that does not is unknown, not absent.
    pub async fn connect(
        app: &str,
        mut endpoints: Vec<Endpoint>,
        settings: Settings,
    ) -> Result<Self> {
        endpoints.sort_by(|a, b| a.name.cmp(&b.name));
        endpoints.dedup();
        let address = Self::address_of(app, &endpoints);
        let (mut hosts, mut errors) = (Vec::<Host>::new(), Vec::new());
        for connected in join_all(endpoints.into_iter().map(Host::connect)).await {
            match connected {
                Ok(host) => {
                    errors.extend(hosts.iter().find_map(|other| confusion(other, &host)));
                    hosts.push(host);
                }
                Err(error) => errors.push(error),
            }
        }
        Error::all(errors)?;
        Ok(Self {
            hosts,
            settings,
            address,
            layout: Mutex::default(),
            endings: Mutex::default(),
            local: OnceCell::new(),
            has_observed: AtomicBool::new(false),
            is_holding: AtomicBool::new(false),
            changes: channel::Sender::new(0),
            at_work: AtomicUsize::new(0),
            starting: AtomicUsize::new(0),
        })
    }

    pub fn address_of(app: &str, endpoints: &[Endpoint]) -> Address {
        let mut names: Vec<&str> = endpoints
            .iter()
            .map(|endpoint| endpoint.name.as_str())
            .collect();
        names.sort_unstable();
        Address {
            app: app.to_owned(),
            target: names.join(", "),
            namespace: String::new(),
        }
    }

    /// Calls the hosts by the name that their target has.
    #[must_use]
    pub fn on_target(mut self, name: &str) -> Self {
        name.clone_into(&mut self.address.target);
        self
    }

    /// The records of all apps on the same hosts.
    pub async fn neighbours(&self) -> Result<Vec<Record>> {
        Store::all(&self.hosts).await
    }

    /// The name of each host, and the version of its engine.
    pub fn versions(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.hosts.iter()).map(|host| (host.name(), text(&host.info["ServerVersion"])))
    }

    pub(crate) fn app(&self) -> &str {
        &self.address.app
    }

    pub(crate) fn layout(&self) -> MutexGuard<'_, Layout> {
        self.layout.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn endings(&self) -> MutexGuard<'_, HashMap<String, Ending>> {
        self.endings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The app's containers on all hosts.
    pub(crate) async fn replicas(&self) -> Result<Vec<Container>> {
        let on = async |(at, host): (usize, &Host)| {
            let listed = container::list(&host.engine).await?;
            Container::replicas(&host.engine, at, &listed, self.app()).await
        };
        let each = try_join_all(self.hosts.iter().enumerate().map(on)).await?;
        Ok(each.into_iter().flatten().collect())
    }

    pub(crate) fn remember_volumes(&self, service: &str, slot: usize, container: &Container) {
        let (key, volumes) = (format!("{service}/{slot}"), container.anonymous_names());
        let host = self.hosts[container.host].identity();
        if volumes.is_empty() {
            self.layout().anonymous.remove(&key);
        } else {
            self.layout()
                .anonymous
                .insert(key, Anonymous { host, volumes });
        }
    }

    /// The anonymous volumes that this replica last had, if that was on this host.
    pub(crate) fn recall_volumes(
        &self,
        service: &str,
        slot: usize,
        host: usize,
    ) -> BTreeMap<String, String> {
        let known = self
            .layout()
            .anonymous
            .get(&format!("{service}/{slot}"))
            .cloned();
        let here = known.filter(|known| known.host == self.hosts[host].identity());
        here.map(|known| known.volumes).unwrap_or_default()
    }

    pub(crate) fn proxy_image(&self) -> String {
        let given = self
            .settings
            .proxy_image
            .clone()
            .or_else(|| self.layout().proxy.clone());
        given.unwrap_or_else(|| "caddy:2".to_owned())
    }

    /// The engine of the current Docker context, if it answers.
    pub(crate) async fn local(&self) -> Option<&Host> {
        let connect = async || {
            let endpoint = tokio::task::spawn_blocking(Endpoint::current)
                .await
                .ok()?
                .ok()?;
            Host::connect(endpoint).await.ok()
        };
        self.local.get_or_init(connect).await.as_ref()
    }

    /// What each recorded object was when it was last written, as far as its revision is kept.
    pub(crate) async fn written(&self, recorded: &[Entry]) -> Result<HashMap<String, Object>> {
        let mut wanted: HashSet<Digest> =
            recorded.iter().filter_map(|entry| entry.digest).collect();
        let mut found = HashMap::new();
        if wanted.is_empty() {
            return Ok(found);
        }
        for (number, packed) in self.store().revisions().await?.into_iter().rev() {
            for object in packing::unpack_revision(number, &packed)?.objects {
                if wanted.remove(&object.digest()) {
                    found.insert(object.id.handle(), object);
                }
            }
            if wanted.is_empty() {
                break;
            }
        }
        Ok(found)
    }

    fn store(&self) -> Store<'_> {
        Store {
            app: self.app(),
            hosts: &self.hosts,
        }
    }

    /// A host that is left out may hold a volume, and its service would start on an empty one.
    fn check_all_hosts_are_given(&self, layout: &Layout) -> Result<()> {
        let is_given = |identity: &String, name: &String| {
            self.settings.forget.contains(name)
                || self
                    .hosts
                    .iter()
                    .any(|host| host.identity() == *identity || host.name() == name)
        };
        let missing = layout
            .hosts
            .iter()
            .filter(|(identity, name)| !is_given(identity, name));
        Error::all(missing.map(|(_, name)| {
            let hint = format!(
                "add it with --host; or, to give up what runs and is stored there, \
                 pass --forget-host {name}"
            );
            let message = format!("the release is also on {name}, which is not among the hosts");
            Error::new(message).hint(hint)
        }))
    }
}

fn confusion(one: &Host, other: &Host) -> Option<Error> {
    let (first, second) = (&one.engine.endpoint.url, &other.engine.endpoint.url);
    if one.identity() == other.identity() {
        Some(Error::usage(format!("{first} and {second} are the same engine")).hint("give it once"))
    } else if one.name() == other.name() {
        Some(
            Error::usage(format!(
                "{first} and {second} are both called {}",
                one.name()
            ))
            .hint("name them: --host NAME=URL"),
        )
    } else {
        None
    }
}

#[async_trait]
impl Driver for Release {
    fn address(&self) -> &Address {
        &self.address
    }

    fn now(&self) -> Timestamp {
        self.hosts[0].engine.now()
    }

    fn time_to_undo(&self) -> Duration {
        Duration::from_mins(2)
    }

    fn usual_delay(&self) -> &'static str {
        "the Docker engine may hang"
    }

    async fn identity(&self) -> Result<Identity> {
        let mut identities: Vec<String> = self.hosts.iter().map(Host::identity).collect();
        identities.sort();
        Ok(Identity(vec![(
            "hosts".to_owned(),
            Digest::of(&identities.into()).to_string(),
        )]))
    }

    fn new_record(&self) -> Record {
        Record::new(self.app(), false)
    }

    async fn read_record(&self) -> Result<Option<Stored>> {
        let Some((number, record, layout)) = self.store().read().await? else {
            return Ok(None);
        };
        self.check_all_hosts_are_given(&layout)?;
        // While a run holds the lock, what it has noted is newer.
        if !self.is_holding.load(Ordering::Relaxed) {
            *self.layout() = layout;
        }
        Ok(Some(Stored {
            record,
            token: Token(number.to_string()),
        }))
    }

    async fn swap_record(
        &self,
        record: &Record,
        expected: Option<&Token>,
    ) -> Result<Option<Token>> {
        let last = expected.and_then(|Token(number)| number.parse::<u64>().ok());
        let next = last
            .unwrap_or(0)
            .checked_add(1)
            .ok_or_else(|| packing::damaged().context("cannot write the release's record"))?;
        let hosts = self
            .hosts
            .iter()
            .map(|host| (host.identity(), host.name().to_owned()))
            .collect();
        let mut layout = Layout {
            hosts,
            ..self.layout().clone()
        };
        layout.proxy = self.settings.proxy_image.clone().or(layout.proxy);
        let won = self.store().swap(next, record, &layout).await;
        if won == Ok(true) {
            self.is_holding
                .store(record.lock.is_some(), Ordering::Relaxed);
        }
        Ok(won
            .map_err(|error| error.context("cannot write the release's record"))?
            .then(|| Token(next.to_string())))
    }

    async fn delete_record(&self, _: &Token) -> Result<()> {
        self.store().delete().await
    }

    async fn save_revision(&self, number: u32, desired: &Desired) -> Result<()> {
        self.store()
            .save_revision(number, &packing::pack_revision(desired)?)
            .await
    }

    async fn load_revision(&self, number: u32) -> Result<Desired> {
        let packed = self.store().revisions().await?.remove(&number);
        let packed = packed.ok_or_else(|| {
            packing::not_stored().context(format!("cannot read revision {number}"))
        })?;
        packing::unpack_revision(number, &packed)?.place(|_| Scopes::default(), "")
    }

    async fn retain_revisions(&self, numbers: &[u32]) -> Result<()> {
        self.store().retain_revisions(numbers).await
    }

    /// Containers are cheap to compare, so every survey is a full one.
    async fn observe(&self, desired: &Desired, recorded: &[Entry], _: Depth) -> Result<Survey> {
        observe::survey(self, desired, recorded).await
    }

    async fn make(&self, change: &Change, terms: Terms) -> Result<Receipt> {
        let _at_work = Counted::new(&self.at_work);
        let mut warnings = Vec::new();
        if let Some(rollout) = change.payload.read::<Rollout>() {
            Box::pin(rollout.run(self, terms.timeout)).await?;
        } else if let Some(task) = change.payload.read::<Task>() {
            Box::pin(task.run(self, &mut warnings)).await?;
        } else {
            return Err(Error::new(
                "this change was planned for another kind of target",
            ));
        }
        self.changes.send_modify(|count| *count += 1);
        Ok(Receipt {
            seal: None,
            stamp: Some(watch::stamp(*self.changes.borrow())),
            warning: Error::all(warnings).err(),
        })
    }

    fn watch(&self, entries: Vec<Entry>) -> BoxStream<'_, Result<Vec<Sighting>>> {
        watch::sightings(self, entries)
    }

    fn logs(&self) -> &dyn Logs {
        self
    }
}
