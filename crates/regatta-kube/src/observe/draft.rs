//! Works out the update of a live object: what is sent, what it changes, and who loses a field.

use std::sync::Arc;

use regatta_core::diff::{Difference, Edit, diff};
use regatta_core::object::{LAST_APPLIED, ObjectId, SERVER_METADATA, text};
use regatta_core::path::FieldPath;
use regatta_core::reference::UNKNOWN;
use regatta_core::survey::{Divergence, Rival};
use regatta_core::{Result, field};
use serde_json::Value;

use super::subject::{replicas, scale_target};
use super::{Live, Observer, Subject};
use crate::api::Request;
use crate::handover::{Handover, Parties};
use crate::marks::{self, Owner};
use crate::metadata::Metadata;
use crate::{field_set, helm, shape};

/// One update in the making.
pub struct Draft<'a> {
    pub subject: &'a Arc<Subject>,
    pub live: &'a Live,
    pub parties: Parties<'a>,
    pub body: Value,
    pub left_alone: Vec<FieldPath>,
    /// An autoscaler that the release does not declare may go away unnoticed.
    pub is_sealable: bool,
    pub handover: Handover,
    pub notes: Vec<String>,
}

impl Observer<'_> {
    pub(super) async fn draft<'a>(
        &'a self,
        subject: &'a Arc<Subject>,
        live: &'a Live,
    ) -> Result<Draft<'a>> {
        let (release, id) = (self.release, &subject.object.id);
        self.learn_secret(id, &live.body);
        self.learn_concealed(&subject.object, &live.body);
        let owner = live.metadata.owner();
        let adopting = owner.as_ref() != Some(&release.owner);
        if let Some(other) = owner.filter(|_| adopting) {
            self.check_unclaimed(id, &other).await?;
        }
        let parties = Parties {
            manager: &release.manager,
            people: &release.people,
            adopting,
        };

        let mut notes = Vec::new();
        let mut body = subject.body(release, &mut notes)?;
        let would_scale = replicas()
            .get(&live.body)
            .is_some_and(|count| Some(count) != replicas().get(&body));
        let is_scaled =
            would_scale && !subject.ignored.contains(&replicas()) && self.is_autoscaled(id).await?;
        let rules = subject
            .ignored
            .iter()
            .cloned()
            .chain(is_scaled.then(replicas));
        let left_alone = rules
            .flat_map(|rule| {
                shape::leave_alone(&mut body, &rule, &live.body, &live.metadata, &parties)
            })
            .collect();
        // A rule that covers all labels covers the marks too.
        release.owner.mark(&mut body);
        if let Some(name) = live
            .metadata
            .annotations
            .get(helm::RELEASE_NAME)
            .filter(|_| adopting && !self.inherited.contains(id))
        {
            notes.push(format!(
                "`helm uninstall {name}` would still delete it, \
                 until you delete the Secrets labelled owner=helm,name={name}"
            ));
        }
        let handover = Handover::new(&live.body, &live.metadata, &body, &parties);
        Ok(Draft {
            subject,
            live,
            parties,
            body,
            left_alone,
            is_sealable: !is_scaled,
            handover,
            notes,
        })
    }

    async fn check_unclaimed(&self, id: &ObjectId, other: &Owner) -> Result<()> {
        let Owner { app, namespace } = other;
        let hint = if *app == self.release.owner.app {
            format!("if that release is the one you mean, pass -n {namespace}")
        } else {
            "rename it, or hand it over: remove its label regatta.dev/app, \
             and take it out of the other source"
                .to_owned()
        };
        self.claims
            .check(self.release.api(), other, id, &hint)
            .await
    }

    async fn is_autoscaled(&self, id: &ObjectId) -> Result<bool> {
        let list = async {
            let Some(resource) = self
                .discovery
                .closest("autoscaling/v2", "HorizontalPodAutoscaler")
            else {
                return Ok(Arc::default());
            };
            match self
                .release
                .api()
                .list(&Request::get(resource.collection(&id.namespace)))
                .await
            {
                Ok(listing) => Ok(Arc::new(listing.items)),
                Err(failure) if failure.is(403) => Ok(Arc::default()),
                Err(failure) => Err(failure.into()),
            }
        };
        let stays = |scaler: &Value| {
            let name = text(&scaler["metadata"]["name"]);
            !self.retired.contains(&ObjectId::new(
                "autoscaling",
                "HorizontalPodAutoscaler",
                &id.namespace,
                name,
            ))
        };
        let scalers = self.autoscalers.get(id.namespace.clone(), list).await?;
        Ok(scalers
            .iter()
            .any(|scaler| scale_target(scaler) == (&id.kind, &id.name) && stays(scaler)))
    }
}

impl Draft<'_> {
    pub fn trial(&self, at_any_version: bool) -> Request {
        let (path, manager) = (self.subject.path(), self.parties.manager);
        if self.handover.entries.is_none() {
            return Request::apply(path, manager, &self.body).dry_run();
        }
        let mut foreseen = self.handover.foresee(&self.live.body, &self.body);
        if at_any_version && !self.subject.object.id.is_custom() {
            FieldPath::of(&["metadata", "resourceVersion"]).remove(&mut foreseen);
        }
        Request::put(path, manager, &foreseen).dry_run()
    }

    /// The differences as far as they can be told without the server.
    pub fn foreseen(&self) -> Vec<Difference> {
        differences(
            self.subject,
            &self.live.body,
            &self.handover.foresee(&self.live.body, &self.body),
        )
    }

    pub fn is_the_servers_doing(&self, Difference { path, edit }: &Difference) -> bool {
        match edit {
            Edit::Added(after) | Edit::Changed(_, after) => {
                after != UNKNOWN && path.get(&self.body) != Some(after)
            }
            Edit::Removed(_) | Edit::Reordered(..) => false,
        }
    }

    /// The fields that the source has begun to declare at the value that they already have.
    pub fn newly_declared(&self, after: &Metadata) -> Vec<String> {
        let manager = self.parties.manager;
        let gained = field_set::subtract(
            &after.fields_applied_by(manager),
            &self.live.metadata.fields_applied_by(manager),
        );
        let paths = field_set::paths(&gained)
            .into_iter()
            .filter(|path| !self.left_alone.contains(path));
        paths
            .map(|path| field::label(&self.subject.object, &path))
            .collect()
    }

    /// Pairs each difference with the manager that owns its field now and would not `after`.
    pub fn divergences(
        &self,
        differences: Vec<Difference>,
        after: Option<&Metadata>,
    ) -> Vec<Divergence> {
        let Self { live, parties, .. } = self;
        let others = live.metadata.managed_fields.iter().filter(|entry| {
            entry.manager != parties.manager && !entry.is_status() && !parties.is_succeeded(entry)
        });
        let mut sets: Vec<_> = others
            .map(|entry| {
                let mut remaining = Value::Null;
                let same = after
                    .iter()
                    .flat_map(|after| &after.managed_fields)
                    .filter(|later| later.manager == entry.manager);
                same.for_each(|later| field_set::add(&mut remaining, &later.fields()));
                (
                    &entry.manager,
                    parties.people.include(&entry.manager),
                    entry.fields(),
                    remaining,
                )
            })
            .collect();
        // Where a controller and a person share a field, the controller is the one to ask about.
        sets.sort_by_key(|(_, is_person, ..)| *is_person);
        let diverge = |difference: Difference| {
            let owns = |set| field_set::owns(set, &difference.path, &live.body);
            let loser = sets
                .iter()
                .find(|(_, _, before, after)| owns(before) && !owns(after));
            let rival = loser.map(|&(manager, is_person, ..)| Rival {
                manager: manager.clone(),
                is_person,
            });
            Divergence { difference, rival }
        };
        differences.into_iter().map(diverge).collect()
    }
}

pub fn differences(subject: &Subject, before: &Value, after: &Value) -> Vec<Difference> {
    let comparable = |object: &Value| {
        let mut object = object.clone();
        if let Some(fields) = object.as_object_mut() {
            fields.retain(|key, _| {
                key != "apiVersion" && !(key == "status" && subject.resource.has_status)
            });
        }
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
            for section in ["labels", "annotations"] {
                metadata
                    .entry(section)
                    .or_insert_with(|| serde_json::json!({}));
            }
        }
        object
    };
    let mut after = comparable(after);
    subject.mark_unknowns(&mut after);
    let mut found = diff(&comparable(before), &after);
    found.retain(|difference| !is_bookkeeping(&difference.path));
    found
}

/// Fields that tools and the server keep for themselves.
pub fn is_bookkeeping(path: &FieldPath) -> bool {
    let annotations = [LAST_APPLIED, "deprecated.daemonset.template.generation"];
    marks::is_mark(path)
        || annotations
            .iter()
            .any(|key| path.starts_with(&["metadata", "annotations", key]))
}

#[cfg(test)]
mod tests {
    use regatta_core::object::Object;
    use regatta_core::origin::Origin;
    use serde_json::json;

    use super::*;
    use crate::discovery::Resource;

    #[test]
    fn an_answer_that_is_no_map_differs_like_any_other() {
        let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "flags"}});
        let object = Object::new(body.clone(), Origin::named("f")).unwrap();
        let resource = Resource::built_in("v1", "ConfigMap");
        let subject = Subject::new(object.into(), resource.into(), &[], false);
        assert!(!differences(&subject, &body, &json!([{}])).is_empty());
    }
}
