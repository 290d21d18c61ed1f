//! Asks a cluster what the user may do. A review is answered and not stored.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use regatta_core::Result;
use regatta_core::object::items;
use serde_json::{Value, json};

use crate::api::{Api, Request};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    /// Empty for a kind that has none.
    pub namespace: String,
    pub group: String,
    /// Such as `pods` or `pods/log`.
    pub resource: String,
    pub verb: &'static str,
}

/// Those of `needs` that are not granted on all of their names.
///
/// One list of rules for each namespace settles most. It leaves out what a cloud's own authorizer
/// grants, so the rest is asked one by one.
pub async fn lacking<T>(
    api: &Api,
    needs: BTreeMap<(Right, T), BTreeSet<String>>,
) -> Result<Vec<(Right, T)>> {
    let namespaces: BTreeSet<String> = needs.keys().map(|it| it.0.namespace.clone()).collect();
    let mut rules = BTreeMap::new();
    for namespace in namespaces.into_iter().filter(|it| !it.is_empty()) {
        let status = review(
            api,
            "SelfSubjectRulesReview",
            json!({"namespace": namespace}),
        )
        .await;
        rules.insert(
            namespace,
            status.unwrap_or_default()["resourceRules"].clone(),
        );
    }
    let mut asked = Vec::new();
    for ((right, purpose), names) in needs {
        let listed = rules.get(&right.namespace).map_or(&[][..], items);
        if !listed.iter().any(|rule| right.is_in(rule)) {
            asked.push(async move {
                let is_granted = right.is_granted(api, names).await?;
                Result::<_>::Ok((!is_granted).then_some((right, purpose)))
            });
        }
    }
    Ok(try_join_all(asked).await?.into_iter().flatten().collect())
}

impl Right {
    /// As kubectl takes it.
    pub fn qualified_resource(&self) -> String {
        match self.group.as_str() {
            "" => self.resource.clone(),
            group => format!("{}.{group}", self.resource),
        }
    }

    fn is_in(&self, rule: &Value) -> bool {
        let has =
            |list: &str, word: &str| items(&rule[list]).iter().any(|it| it == word || it == "*");
        has("verbs", self.verb)
            && has("apiGroups", &self.group)
            && has("resources", &self.resource)
            && items(&rule["resourceNames"]).is_empty()
    }

    /// On any object, or else on each of `names`.
    async fn is_granted(&self, api: &Api, names: BTreeSet<String>) -> Result<bool> {
        if self.is_granted_on(api, "").await? {
            return Ok(true);
        }
        for name in &names {
            if name.is_empty() || !self.is_granted_on(api, name).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn is_granted_on(&self, api: &Api, name: &str) -> Result<bool> {
        let (resource, subresource) = self
            .resource
            .split_once('/')
            .unwrap_or((&self.resource, ""));
        let spec = json!({"resourceAttributes": {
            "namespace": self.namespace,
            "verb": self.verb,
            "group": self.group,
            "resource": resource,
            "subresource": subresource,
            "name": name,
        }});
        Ok(review(api, "SelfSubjectAccessReview", spec).await?["allowed"] == true)
    }
}

/// The status of the answer.
async fn review(api: &Api, kind: &str, spec: Value) -> Result<Value> {
    let version = "authorization.k8s.io/v1";
    let path = format!("/apis/{version}/{}s", kind.to_lowercase());
    let review = json!({"apiVersion": version, "kind": kind, "spec": spec});
    let reply = api.send(&Request::create(path, "regatta", &review)).await?;
    Ok(reply.json::<Value>()?["status"].clone())
}
