//! Finds the images that hosts lack for their new containers, and a way to get each there.

use std::collections::{BTreeMap, HashSet};

use futures::future::try_join_all;
use regatta_core::object::text;
use regatta_core::survey::{Gap, Observation, Pending};
use regatta_core::{Error, Result};
use serde_json::json;

use super::course::Course;
use super::{Observer, chore, pending};
use crate::images::Pin;
use crate::task::Task;

/// An image that a host needs for a new container.
pub struct Need {
    pub host: usize,
    pub name: String,
    pub platform: String,
    pub pin: Pin,
}

impl Observer<'_> {
    pub(super) fn needs(&self, course: &Course) -> Vec<Need> {
        let service = &course.service;
        let need = |host: usize| {
            let platform = service.platform(&self.release.hosts[host].platform());
            Need {
                host,
                name: text(&service.spec()["image"]).to_owned(),
                pin: service.pin(&platform),
                platform,
            }
        };
        course
            .steps
            .iter()
            .filter(|step| step.kind.creates())
            .map(|step| need(step.host))
            .collect()
    }

    /// One change for each image that some host lacks.
    pub(super) async fn images(
        &self,
        mut needs: Vec<Need>,
        errors: &mut Vec<Error>,
    ) -> Result<Vec<Observation>> {
        let mut seen = HashSet::new();
        needs.retain(|need| {
            let key = (need.host, need.pin.clone(), need.platform.clone());
            need.pin != Pin::default() && seen.insert(key)
        });
        let hosts = &self.release.hosts;
        let searches = needs
            .iter()
            .map(|need| need.pin.is_on(&hosts[need.host].engine, &need.platform));
        let found = try_join_all(searches).await?;
        let lacking = needs
            .into_iter()
            .zip(found)
            .filter(|(_, is_there)| !is_there);

        let mut by_name: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for (need, _) in lacking {
            match self.release.delivery(&need.name, &need.pin).await {
                Ok(delivery) => {
                    let deliveries = by_name.entry(need.name).or_default();
                    deliveries.push((need.host, need.platform, need.pin, delivery));
                }
                Err(error) => errors.push(error),
            }
        }

        let mut changes = Vec::new();
        for (name, deliveries) in by_name {
            let (_, _, pin, _) = &deliveries[0];
            let hosts = self.host_names(deliveries.iter().map(|(host, ..)| *host));
            let notes = vec![format!("{} goes to {hosts}", pin.short())];
            let task = Task::Image {
                name: name.clone(),
                deliveries,
            };
            let pending = Pending {
                notes,
                ..pending(Gap::Missing, task)
            };
            changes.push(chore("Image", &name, json!({}), pending, &[])?);
        }
        Ok(changes)
    }
}
