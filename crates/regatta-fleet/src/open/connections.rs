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

#[derive(Clone)]
enum Link {
    Kept(Arc<Cluster>),
    Lent(Weak<Cluster>),
    Down(Error),
}

impl Link {
    fn after(at: usize, connected: &Result<Arc<Cluster>>) -> Self {
        match connected {
            Ok(cluster) if at < MOST_KEPT_OPEN => Self::Kept(Arc::clone(cluster)),
            Ok(cluster) => Self::Lent(Arc::downgrade(cluster)),
            Err(error) => Self::Down(error.clone()),
        }
    }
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
        *link = Link::after(at, &connected);
        connected
    }

    /// Connects again. Meanwhile the others get the answer that there was.
    pub async fn renew(
        &self,
        at: usize,
        target: &Target,
        kubeconfig: Option<&Path>,
    ) -> Result<Arc<Cluster>> {
        let connected = self.connect(target, kubeconfig).await;
        *self.links[at].lock().await = Link::after(at, &connected);
        connected
    }

    /// For Docker hosts: that they are down, or no longer are.
    pub async fn note(&self, at: usize, outage: Option<&Error>) {
        *self.links[at].lock().await =
            outage.map_or(Link::Lent(Weak::new()), |it| Link::Down(it.clone()));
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
            self.note(at, Some(error)).await;
        }
        connected
    }

    /// Until it is renewed, nobody waits for a target that is known to be gone.
    pub fn give_up(&self, at: usize, outage: &Error) {
        if let Ok(mut link) = self.links[at].try_lock() {
            *link = Link::Down(outage.clone());
        }
    }

    /// Not one that is still being made.
    pub fn take_up(&self, at: usize, other: &Self, there: usize) {
        if let (Ok(mut ours), Ok(theirs)) =
            (self.links[at].try_lock(), other.links[there].try_lock())
        {
            *ours = theirs.clone();
        }
    }

    pub fn forget_outages(&self) {
        for link in &self.links {
            if let Ok(mut link) = link.try_lock()
                && matches!(*link, Link::Down(_))
            {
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
