//! Keeps watch on a target, for a caller that stays.

use std::collections::BTreeSet;
use std::sync::Arc;

use regatta_core::driver::Depth;
use regatta_core::object::ObjectId;
use regatta_core::survey::Observation;
use regatta_core::target::Access;
use regatta_core::{Error, Result};
use regatta_kube::{Cluster, Opening};

use crate::{Fleet, Key};

/// It holds on to nothing of the project, so it can outlast it.
pub struct Lookout(Post);

enum Post {
    Cluster {
        cluster: Arc<Cluster>,
        project: String,
        namespaces: BTreeSet<String>,
    },
    Hosts(Box<regatta_docker::Release>),
}

impl Fleet {
    /// With `anew`, the connection that there was is given up first.
    pub async fn lookout(&self, target: usize, anew: bool) -> Result<Lookout> {
        let (visit, kubeconfig) = (self.call_on(target), self.settings.kubeconfig.as_deref());
        if let Access::Hosts(hosts) = &visit.place().access {
            let driver = Box::pin(visit.reach_hosts(hosts)).await;
            self.connections.note(target, driver.as_ref().err()).await;
            return Ok(Lookout(Post::Hosts(Box::new(driver?))));
        }
        let cluster = if anew {
            Box::pin(self.connections.renew(target, visit.place(), kubeconfig)).await?
        } else {
            Arc::clone(visit.cluster().await?)
        };
        let apps = (0..self.project.apps.len()).map(|app| self.address(Key { target, app }));
        Ok(Lookout(Post::Cluster {
            cluster,
            project: self.project.name.clone().unwrap_or_default(),
            namespaces: apps
                .map(|it| it.namespace)
                .filter(|it| !it.is_empty())
                .collect(),
        }))
    }

    /// Whatever is asked of the target fails with `outage`, until a new lookout reaches it.
    pub fn give_up_on(&self, target: usize, outage: &Error) {
        self.connections.give_up(target, outage);
    }

    /// The objects that a release has, each with those that it comes after.
    pub async fn graph(&self, key: Key) -> Result<Vec<(ObjectId, Vec<ObjectId>)>> {
        let opened = self
            .call_on(key.target)
            .open_record(key.app, Opening::Read)
            .await?;
        let record = opened
            .driver
            .read_record()
            .await?
            .map(|stored| stored.record);
        let Some((record, current)) = record.as_ref().and_then(|it| Some((it, it.current()?)))
        else {
            return Ok(Vec::new());
        };
        let desired = opened.driver.load_revision(current.number).await?;
        let survey = opened
            .driver
            .observe(&desired, &record.inventory, Depth::Quick)
            .await?;
        let declared = survey.declared.into_iter().filter(|seen| !seen.is_chore);
        let node = |seen: Observation| {
            (
                seen.entry.id,
                seen.after.into_iter().map(|it| it.after).collect(),
            )
        };
        Ok(declared.map(node).collect())
    }
}

impl Lookout {
    /// Calls `stirred` with the name and namespace of a record whenever something has happened to that
    /// or, with `follows_objects`, to one of its objects. Ends when the target is lost.
    pub async fn keep(self, follows_objects: bool, stirred: impl Fn(&str, &str)) -> Error {
        match self.0 {
            Post::Cluster {
                cluster,
                project,
                namespaces,
            } => {
                cluster
                    .keep_watch(&project, &namespaces, follows_objects, stirred)
                    .await
            }
            Post::Hosts(driver) => driver.keep_watch(|app| stirred(app, "")).await,
        }
    }
}
