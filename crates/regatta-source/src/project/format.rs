//! The keys of `regatta.yaml`. Its JSON Schema is made from these types and their comments.

use std::collections::BTreeMap;

use regatta_core::health::Rule;
use regatta_core::target::Labels;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::{Map, Value};

/// The JSON Schema of `regatta.yaml`, in which the definition `Step` takes anything.
pub fn schema() -> Value {
    let generator = settings().into_generator();
    generator.into_root_schema_for::<File>().to_value()
}

/// The schema of a part of the file, which refers to no other.
pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = settings().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

fn settings() -> SchemaSettings {
    // Draft 7 is the one that all editors know.
    SchemaSettings::draft07().with_transform(RecursiveTransform(tidy))
}

/// A key that may be left out may not be left empty, and a description is one paragraph.
fn tidy(schema: &mut Schema) {
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties.into_iter().flat_map(Map::values_mut) {
        let Some(fields) = property.as_object_mut() else {
            continue;
        };
        fields.remove("default");
        if let Some(Value::Array(forms)) = fields.get_mut("anyOf") {
            forms.retain(|form| form["type"] != "null");
        }
        if let Some(Value::Array(types)) = fields.get_mut("type") {
            types.retain(|name| name != "null");
            if let [only] = &mut types[..] {
                fields["type"] = only.take();
            }
        }
    }
}

/// A Regatta project: apps, the targets that each goes to, and how it is rolled out.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, title = "regatta.yaml")]
pub(super) struct File {
    /// Releases are marked with it, so that leftovers can be found. Lower-case letters, digits
    /// and dashes.
    pub name: String,
    /// Clusters and groups of Docker hosts, by name. Without it: the current context.
    pub targets: Option<BTreeMap<String, Target>>,
    /// Named sets of targets. `group=NAME` picks one in a selector.
    #[serde(default)]
    pub groups: BTreeMap<String, Group>,
    /// Defaults for `${{ vars.NAME }}`, which `--var` replaces. They are always text.
    #[serde(default)]
    pub vars: BTreeMap<String, Option<Text>>,
    /// Where `${{ secrets.NAME }}` comes from. A secret is masked wherever it ends up.
    #[serde(default)]
    pub secrets: BTreeMap<String, Secret>,
    /// Rules that say when objects of a kind are healthy.
    #[serde(default)]
    pub health: Vec<Rule>,
    /// What is deployed, by name. Without it: the Fleet bundles in this folder.
    pub apps: Option<BTreeMap<String, App>>,
    /// Without it, one target goes first, and then the rest, 25% at a time.
    pub rollout: Option<Rollout>,
    /// Steps that `regatta run` runs, by name.
    #[serde(default)]
    pub workflows: BTreeMap<String, Workflow>,
}

/// It has one of `context`, `contexts` and `hosts`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct Target {
    /// A context of the kubeconfig.
    pub context: Option<String>,
    /// A glob. Each context that matches becomes a target, under the name of the context.
    pub contexts: Option<String>,
    /// Docker hosts, such as `ssh://deploy@box-1`. An empty list is the current Docker context.
    pub hosts: Option<Vec<String>>,
    /// With `hosts`: the domain of routes that name no hostname.
    pub domain: Option<String>,
    /// With `hosts`: the image of the Caddy proxy.
    pub proxy_image: Option<String>,
    /// For selectors, and for `${{ target.labels.KEY }}`.
    #[serde(default)]
    pub labels: Texts,
    /// The groups that it is in, besides those whose `where` matches it.
    #[serde(default)]
    pub groups: Vec<String>,
    /// Nothing is changed on a paused target.
    #[serde(default)]
    pub paused: bool,
    /// Changes start only inside these windows.
    pub schedule: Option<OneOrMany<Window>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Group {
    /// A label selector for the targets that are in the group.
    pub r#where: Option<String>,
    /// The group's own labels, for Fleet's `clusterGroupSelector`.
    #[serde(default)]
    pub labels: Texts,
}

/// It has one of `env` and `file`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Secret {
    /// The name of an environment variable.
    pub env: Option<String>,
    /// The path of a file. A single line loses its line end.
    pub file: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct App {
    /// For the selectors in `dependsOn`, and for `${{ app.labels.KEY }}`.
    #[serde(default)]
    pub labels: Texts,
    /// A label selector for its targets. Without it: every target that can run it.
    pub r#where: Option<String>,
    /// Apps that must be healthy on a target first: names, or selectors on their labels.
    pub depends_on: Option<OneOrMany<String>>,
    /// Nothing of a paused app is changed.
    #[serde(default)]
    pub paused: bool,
    /// Replaces the project's `rollout` for this app.
    pub rollout: Option<Rollout>,
    /// Settings for some of its targets. Every one that matches applies, in order.
    #[serde(default)]
    pub overrides: Vec<Override>,
    #[serde(flatten)]
    pub settings: Settings,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Override {
    /// A label selector for the targets that get these settings.
    pub r#where: String,
    #[serde(flatten)]
    pub settings: Settings,
}

// What may differ between the targets of an app.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Settings {
    /// Manifests, a Kustomize folder, a chart or a Compose project: the files tell which.
    pub path: Option<String>,
    /// A chart from a repository or a registry.
    pub helm: Option<Helm>,
    /// The namespace of the release's record, and of objects that name none.
    pub namespace: Option<String>,
    /// Labels to set on that namespace.
    pub namespace_labels: Option<Texts>,
    /// Annotations to set on that namespace.
    pub namespace_annotations: Option<Texts>,
    /// Helm's name for the release, or the name of the Compose project. Default: the app's name.
    pub release_name: Option<String>,
    /// Files of values, weakest first. `values` is laid over them.
    pub values_files: Option<Vec<String>>,
    /// A chart's values, Compose's variables, or `${{ values }}` in manifests.
    pub values: Option<Map<String, Value>>,
    /// Kustomize patches for the rendered objects.
    pub patches: Option<Vec<Patch>>,
    /// Fields to leave alone, as `KIND:PATH` or `KIND/NAME:PATH`.
    pub ignore: Option<Vec<String>>,
    /// Whether `${{ }}` is filled in in the objects too.
    pub expressions: Option<bool>,
    /// Whether unattended runs undo drift. `apply` always undoes the drift that it shows.
    pub correct_drift: Option<bool>,
    /// How long to wait for health, such as `10m`.
    pub timeout: Option<String>,
    /// Compose files, in place of those that `path` holds.
    pub files: Option<Vec<String>>,
    /// Compose profiles.
    pub profiles: Option<Vec<String>>,
    /// Files of Compose's variables, in place of `.env`.
    pub env_files: Option<Vec<String>>,
}

/// An override may give some of the keys, and keep the others.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Helm {
    /// A name in `repo`, an `oci://` or `https://` address, or a path that starts with a dot.
    pub chart: Option<String>,
    /// The address of a Helm repository.
    pub repo: Option<String>,
    /// The chart's version.
    pub version: Option<Text>,
}

/// It has one of `patch` and `path`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Patch {
    /// The objects to patch. Without it: the one that the patch names.
    pub target: Option<PatchTarget>,
    /// A strategic merge patch or a list of JSON patch operations, as YAML or as text.
    #[serde(rename = "patch")]
    pub inline: Option<Value>,
    /// A file that holds the patch.
    pub path: Option<String>,
}

#[derive(Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct PatchTarget {
    /// The API group.
    group: Option<String>,
    /// The API version, without the group.
    version: Option<String>,
    /// The kind.
    kind: Option<String>,
    /// A regular expression for the whole name.
    name: Option<String>,
    /// A regular expression for the whole namespace.
    namespace: Option<String>,
    /// A selector on the objects' labels.
    label_selector: Option<String>,
    /// A selector on the objects' annotations.
    annotation_selector: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct Rollout {
    /// What a failure does to the targets that were reached. Default: `stop`.
    pub on_failure: Option<OnFailure>,
    /// A target joins the first wave that takes it. A target that none takes is an error.
    pub waves: Option<Vec<Wave>>,
    /// How a large wave is cut into parts that go one after the other.
    pub partitions: Option<Partitions>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum OnFailure {
    Stop,
    Rollback,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Wave {
    /// The name that `regatta approve` takes.
    pub name: String,
    /// A label selector for its targets. Without it: all that are left.
    pub r#where: Option<String>,
    /// How many of those it takes, in name order: a number or a percentage. Default: all.
    pub take: Option<Text>,
    /// How many go at once: a number or a percentage. Default: all.
    pub parallel: Option<Text>,
    /// How many may fail: a number or a percentage. Default: none.
    pub tolerate: Option<Text>,
    /// How long it must stay healthy before the next wave starts, such as `10m`.
    pub soak: Option<String>,
    /// Whether it waits for `regatta approve`.
    #[serde(default)]
    pub approval: bool,
    /// Steps that run once, just before its first change.
    #[serde(default)]
    pub before: Vec<Step>,
    /// Steps that start when it is healthy, and run beside its soak. A failure stops the rollout.
    #[serde(default)]
    pub after: Vec<Step>,
    /// Changes start only inside these windows.
    pub schedule: Option<OneOrMany<Window>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Partitions {
    /// The number of targets from which a wave is cut. Default: 200.
    pub from: Option<usize>,
    /// The size of a part: a number or a percentage. Default: 25%.
    pub size: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(super) struct Window {
    /// When it opens: five cron fields, or six with the seconds first.
    pub cron: String,
    /// How long it stays open, such as `2h`.
    pub duration: String,
    /// Such as `Europe/Berlin`. Default: UTC.
    pub time_zone: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Workflow {
    /// What it is for.
    pub description: Option<String>,
    /// Its own defaults for `${{ vars.NAME }}`, which `--var` replaces.
    #[serde(default)]
    pub vars: BTreeMap<String, Option<Text>>,
    /// Labels for the objects that it applies.
    #[serde(default)]
    pub labels: Texts,
    /// Where its runs are recorded.
    pub state: Option<State>,
    /// Each starts as soon as those that it needs or refers to have ended.
    pub steps: Vec<Step>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct State {
    /// The name of a target. Default: that of the first step that has one.
    pub target: Option<String>,
    /// On a cluster. Default: `default`.
    pub namespace: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Step(pub Value);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum OneOrMany<T> {
    Many(Vec<T>),
    One(T),
}

// Text that an editor may take for a number or a truth value.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline, extend("type" = ["string", "number", "boolean"]))]
pub struct Text(pub String);

pub type Texts = BTreeMap<String, Text>;

pub(super) fn labels(texts: &Texts) -> Labels {
    let label = |(key, text): (&String, &Text)| (key.clone(), text.0.clone());
    texts.iter().map(label).collect()
}

#[cfg(test)]
mod tests {
    use regatta_core::object::entries;

    use super::*;

    #[test]
    fn every_key_has_a_description() {
        let schema = schema();
        let definitions = entries(&schema["definitions"]).map(|(_, it)| it);
        for (key, it) in (definitions.chain([&schema])).flat_map(|it| entries(&it["properties"])) {
            assert!(it["description"].is_string(), "{key}");
        }
    }
}
