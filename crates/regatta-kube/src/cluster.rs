//! A connected cluster, and the reads that its releases share.

mod whereabouts;

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use regatta_core::desired::Scopes;
use regatta_core::driver::Stored;
use regatta_core::health::Rules;
use regatta_core::object::Object;
use regatta_core::record::Record;
use regatta_core::{Error, Result};
use tokio::sync::{Mutex, OnceCell};

pub use self::whereabouts::{Home, Opening};
use crate::api::{Api, Failure, Request};
use crate::discovery::{Discovery, Resource};
use crate::kubeconfig::Context;
use crate::marks::Owner;
use crate::metadata::{Metadata, Partial};
use crate::release::Release;
use crate::shared::Shared;
use crate::{helm, store};

pub struct Cluster {
    pub(crate) name: String,
    pub(crate) api: Arc<Api>,
    default_namespace: String,
    discovery: Arc<RwLock<Arc<Discovery>>>,
    kinds_checked: Arc<Mutex<Instant>>,
    pub(crate) version: Arc<OnceCell<String>>,
    shared: RwLock<Option<Arc<Shared>>>,
    pub(crate) helm_releases: helm::Releases,
}

pub struct Settings {
    /// Globs of the field managers that stand for people.
    pub people: Vec<String>,
    pub health_rules: Rules,
    pub foreseen: Vec<Foreseen>,
}

/// What an app that this one depends on is about to bring to the cluster.
#[derive(Clone)]
pub struct Foreseen {
    pub app: String,
    /// Its definitions and namespaces that are new or change.
    pub objects: Vec<Arc<Object>>,
    /// The namespace of its record.
    pub namespace: String,
}

impl Cluster {
    pub async fn connect(Context { name, login }: Context) -> Result<Arc<Self>> {
        let default_namespace = login.config.default_namespace.clone();
        let connect = async {
            let api = Api::new(login).await?;
            let discovery = Arc::new(Discovery::fetch(&api).await?);
            Ok(Arc::new(Self {
                name: name.clone(),
                api: Arc::new(api),
                default_namespace,
                discovery: Arc::new(discovery.into()),
                kinds_checked: Arc::new(Instant::now().into()),
                version: Arc::default(),
                shared: RwLock::default(),
                helm_releases: helm::Releases::default(),
            }))
        };
        connect
            .await
            .map_err(|error: Error| error.context(format!("target {name}")))
    }

    /// The same connection, on which the releases of `apps` read together, once, until
    /// [`Self::stop_sharing`].
    pub fn sharing(&self, project: &str, apps: Vec<String>) -> Arc<Self> {
        Arc::new(Self {
            name: self.name.clone(),
            api: Arc::clone(&self.api),
            default_namespace: self.default_namespace.clone(),
            discovery: Arc::clone(&self.discovery),
            kinds_checked: Arc::clone(&self.kinds_checked),
            version: Arc::clone(&self.version),
            shared: Some(Arc::new(Shared::new(project, apps))).into(),
            helm_releases: helm::Releases::default(),
        })
    }

    pub fn stop_sharing(&self) {
        *self.shared.write().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// The project's readable records, each with its namespace, while reads are shared and the user may list them.
    pub async fn records(&self) -> Result<Vec<(String, Record)>> {
        let Some(shared) = self.shared() else {
            return Ok(Vec::new());
        };
        let all = shared.of_project(&self.api).await?.unwrap_or_default();
        let readable = all.iter().filter_map(|(owner, stored)| {
            Some((
                owner.namespace.clone(),
                stored.as_ref().ok()?.record.clone(),
            ))
        });
        Ok(readable.collect())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn serves(&self, object: &Object) -> bool {
        let known = self.discovery();
        known
            .exactly(object.api_version(), &object.id.kind)
            .is_some()
    }

    pub fn scopes(&self, objects: &[Object]) -> Scopes {
        Scopes::new(self.discovery().cluster_wide_kinds(), objects)
    }

    pub fn default_namespace(&self) -> &str {
        &self.default_namespace
    }

    pub async fn record(&self, app: &str, namespace: &str) -> Result<Option<Record>> {
        let owner = Owner {
            app: app.to_owned(),
            namespace: namespace.to_owned(),
        };
        Ok(self.stored(&owner).await?.map(|stored| stored.record))
    }

    pub(crate) async fn stored(&self, owner: &Owner) -> Result<Option<Stored>> {
        let Some(shared) = self.shared() else {
            return store::read(&self.api, owner).await;
        };
        match shared.around(&self.api, owner).await? {
            Some(all) => all.get(owner).cloned().transpose(),
            None => store::read(&self.api, owner).await,
        }
    }

    /// The objects of one kind in `namespace` that have the marks of `owner`, or at least those among
    /// them that have one of `names`. None without the right.
    pub(crate) async fn marked(
        &self,
        resource: &Resource,
        namespace: &str,
        names: &[&str],
        owner: &Owner,
    ) -> Result<Vec<Metadata>> {
        if let Some(shared) = self.shared()
            && let Some(all) = shared
                .objects(&self.api, resource, namespace, owner)
                .await?
        {
            return Ok(all);
        }
        let request = Request::get(resource.collection(namespace))
            .query("labelSelector", owner.selector())
            .metadata_only()
            .optional();
        let requests = narrowed(request, names);
        match try_join_all(requests.iter().map(|it| self.api.list::<Partial>(it))).await {
            Ok(listings) => {
                let found = listings.into_iter().flat_map(|listing| listing.items);
                Ok(found.map(|it| it.metadata).collect())
            }
            Err(Failure::Refused(_)) => Ok(Vec::new()),
            Err(failure) => Err(failure.into()),
        }
    }

    fn shared(&self) -> Option<Arc<Shared>> {
        (self.shared.read().unwrap_or_else(PoisonError::into_inner)).clone()
    }

    pub fn release(self: &Arc<Self>, app: &str, home: Home, settings: Settings) -> Release {
        let owner = Owner {
            app: app.to_owned(),
            namespace: home.namespace,
        };
        Release::new(Arc::clone(self), owner, home.by_hand, settings)
    }

    pub(crate) fn discovery(&self) -> Arc<Discovery> {
        Arc::clone(
            &self
                .discovery
                .read()
                .unwrap_or_else(PoisonError::into_inner),
        )
    }

    /// Asks again only if `resource` is new.
    pub(crate) async fn discovery_with(&self, resource: &Resource) -> Result<Arc<Discovery>> {
        let known = self.discovery();
        match known.exactly(&resource.api_version, &resource.kind) {
            Some(_) => Ok(known),
            None => self.rediscover().await,
        }
    }

    /// Asks again which kinds there are, after something may have added some.
    pub async fn refresh_kinds(&self) -> Result<()> {
        self.rediscover().await.map(drop)
    }

    /// For a connection that lasts for days. Callers that come together share one refresh.
    pub async fn refresh_kinds_older_than(&self, age: Duration) -> Result<()> {
        let mut checked = self.kinds_checked.lock().await;
        if checked.elapsed() < age {
            return Ok(());
        }
        let refreshed = self.refresh_kinds().await;
        *checked = Instant::now();
        refreshed
    }

    pub(crate) async fn rediscover(&self) -> Result<Arc<Discovery>> {
        let fresh = Arc::new(Discovery::fetch(&self.api).await?);
        *self
            .discovery
            .write()
            .unwrap_or_else(PoisonError::into_inner) = Arc::clone(&fresh);
        Ok(fresh)
    }
}

/// To select by labels, a server reads every object of the kind, other people's too. By name it reads one.
fn narrowed(list: Request, names: &[&str]) -> Vec<Request> {
    const FEW: usize = 4;
    let needs_escaping = |name: &&str| name.contains([',', '=', '\\']);
    if names.len() > FEW || names.iter().any(needs_escaping) {
        return vec![list];
    }
    let only = |name| (list.clone()).query("fieldSelector", format!("metadata.name={name}"));
    names.iter().map(only).collect()
}
