//! One connection for each cluster, and one failure for each that is down.

use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use regatta_core::Error;
use regatta_core::Result;
use regatta_core::target::{Access, Target};
use regatta_kube::{Cluster, Contexts};
use tokio::sync::Mutex;

/// In a larger fleet, a connection lasts only while it is used.
const MOST_KEPT_OPEN: usize = 256;

pub struct Connections {
    contexts: OnceLock<Result<Contexts>>,
    links: Vec<Mutex<Link>>,
}

enum Link {
    Kept(Arc<Cluster>),
    Lent(Weak<Cluster>),
    Down(Error),
}

impl Connections {
    pub fn new(targets: usize) -> Self {
        Self {
            contexts: OnceLock::new(),
            links: (0..targets)
                .map(|_| Link::Lent(Weak::new()).into())
                .collect(),
        }
    }

    /// `at` is the position of `target` in the project.
    pub async fn cluster(
        &self,
        at: usize,
        target: &Target,
        kubeconfig: Option<&Path>,
    ) -> Result<Arc<Cluster>> {
        let mut link = self.links[at].lock().await;
        match &*link {
            Link::Kept(cluster) => return Ok(Arc::clone(cluster)),
            Link::Down(error) => return Err(error.clone()),
            Link::Lent(cluster) => {
                if let Some(cluster) = cluster.upgrade() {
                    return Ok(cluster);
                }
            }
        }
        let connected = self.connect(target, kubeconfig).await;
        *link = match &connected {
            Ok(cluster) if at < MOST_KEPT_OPEN => Link::Kept(Arc::clone(cluster)),
            Ok(cluster) => Link::Lent(Arc::downgrade(cluster)),
            Err(error) => Link::Down(error.clone()),
        };
        connected
    }

    /// For Docker hosts, to which each release connects for itself.
    pub async fn unless_down<T>(
        &self,
        at: usize,
        connecting: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if let Link::Down(error) = &*self.links[at].lock().await {
            return Err(error.clone());
        }
        let connected = connecting.await;
        if let Err(error) = &connected {
            *self.links[at].lock().await = Link::Down(error.clone());
        }
        connected
    }

    pub async fn forget_outages(&self) {
        for link in &self.links {
            let mut link = link.lock().await;
            if matches!(*link, Link::Down(_)) {
                *link = Link::Lent(Weak::new());
            }
        }
    }

    async fn connect(&self, target: &Target, kubeconfig: Option<&Path>) -> Result<Arc<Cluster>> {
        let Access::Cluster(context) = &target.access else {
            return Err(Error::new(format!("{} is no cluster", target.name)));
        };
        let contexts = self.contexts.get_or_init(|| Contexts::load(kubeconfig));
        let contexts = contexts.as_ref().map_err(Error::clone)?;
        Cluster::connect(contexts.context(context, &target.name).await?).await
    }
}
