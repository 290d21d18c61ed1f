//! `apply`: creates or updates objects that belong to no release.

use async_trait::async_trait;
use futures::future::try_join_all;
use regatta_core::fragment::Fragment;
use regatta_core::object::{Object, text};
use regatta_core::objects::{Effect, Writer};
use regatta_core::origin::Origin;
use regatta_core::path::{FieldPath, Step};
use regatta_core::{Error, Result};
use regatta_source::project::{conform_fragment, schema_of};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::naming::{Named, Sort};
use super::{Check, Context, Kind, Stop, is_computed};

/// Creates or updates one object, or a list of them in parallel. To lift a guard, put them under
/// `objects`, beside `takeOver` or `changeReleases`.
#[derive(Deserialize, JsonSchema)]
pub struct Apply(Value);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
struct LongForm {
    /// One object, or a list.
    #[serde(rename = "objects")]
    _objects: Value,
    #[serde(default)]
    take_over: bool,
    #[serde(default)]
    change_releases: bool,
}

#[async_trait(?Send)]
impl Kind for Apply {
    fn check(&self, check: &Check<'_>) -> Result<()> {
        let is_known = |body: &Value| {
            let names = ["name", "namespace"].map(|key| &body["metadata"][key]);
            let parts = [body, &body["metadata"], &body["data"], &body["stringData"]];
            !(parts.iter().chain(&names)).any(|part| is_computed(text(part)))
        };
        let known = self.bodies().into_iter().filter(|(_, body)| is_known(body));
        let flaws = known.filter_map(|found| object(found, check.origin).err());
        Error::all(flaws.chain(self.long_form(check.origin).err()))
    }

    fn preview(&self) -> String {
        match &self.bodies()[..] {
            [(_, Value::String(expression))] => format!("apply {expression}"),
            [(_, body)] => format!("apply {}", name_of(body)),
            several => format!("apply {} objects", several.len()),
        }
    }

    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop> {
        let effects = self.apply(context).await?;
        Ok(self.result(effects.into_iter().map(|effect| effect.object)))
    }

    /// What the server assigns in a dry run is not what it will assign, so the result is known only
    /// if nothing changes.
    async fn dry_run(&self, context: &Context<'_>) -> Result<Option<Value>> {
        let effects = self.apply(context).await?;
        let is_known = effects.iter().all(Effect::changes_nothing);
        Ok(is_known.then(|| self.result(effects.into_iter().map(|effect| effect.object))))
    }

    async fn recall(&self, context: &Context<'_>) -> Result<Option<Value>> {
        let names: Vec<_> = self.bodies().iter().map(|(_, it)| name_of(it)).collect();
        let found = try_join_all(names.iter().map(|name| name.read(context))).await?;
        let found: Option<Vec<_>> = found.into_iter().collect();
        Ok(found.map(|objects| self.result(objects.into_iter())))
    }
}

impl Apply {
    async fn apply(&self, context: &Context<'_>) -> Result<Vec<Effect>> {
        let form = self.long_form(context.origin)?;
        let writer = Writer {
            take_over: form.take_over,
            change_releases: form.change_releases,
            ..context.writer()
        };
        let bodies = self.bodies().into_iter();
        let objects = bodies.map(|found| object(found, context.origin));
        let objects = objects.collect::<Result<_>>()?;
        let effects = context.objects().await?.apply(objects, &writer).await?;
        for effect in &effects {
            context.show(effect);
        }
        Ok(effects)
    }

    fn is_long(&self) -> bool {
        self.0.get("objects").is_some() && self.0.get("kind").is_none()
    }

    fn long_form(&self, origin: &Origin) -> Result<LongForm> {
        if !self.is_long() {
            return Ok(LongForm::default());
        }
        let fragment = Fragment::computed(self.0.clone(), origin.clone());
        let form = conform_fragment(&fragment, &schema_of::<LongForm>())?;
        serde_json::from_value(form).map_err(|error| Error::new(error.to_string()))
    }

    fn given(&self) -> (FieldPath, &Value) {
        if self.is_long() {
            (FieldPath::of(&["objects"]), &self.0["objects"])
        } else {
            (FieldPath::default(), &self.0)
        }
    }

    /// An item of the list may be a list too, as when an expression gives several objects.
    fn bodies(&self) -> Vec<(FieldPath, &Value)> {
        fn flatten((path, value): (FieldPath, &Value)) -> Vec<(FieldPath, &Value)> {
            let Value::Array(items) = value else {
                return vec![(path, value)];
            };
            let inner = |(at, item)| flatten((path.then(Step::Index(at)), item));
            items.iter().enumerate().flat_map(inner).collect()
        }
        flatten(self.given())
    }

    /// A list for a list, and one object for one.
    fn result(&self, mut objects: impl Iterator<Item = Value>) -> Value {
        if self.given().1.is_array() {
            objects.collect()
        } else {
            objects.next().unwrap_or_default()
        }
    }
}

fn object((path, body): (FieldPath, &Value), origin: &Origin) -> Result<Object> {
    let origin = origin.within(&path);
    if body.get("apiVersion").is_none() && body.get("kind").is_none() {
        return Err(Error::new("this is not a Kubernetes object")
            .at(origin.place())
            .hint("give `apply` an object with `apiVersion` and `kind`, or a list of them"));
    }
    Object::new(body.clone(), origin)
}

fn name_of(body: &Value) -> Named {
    let namespace = body["metadata"]["namespace"].as_str();
    let sort = Sort {
        api_version: text(&body["apiVersion"]).to_owned(),
        kind: text(&body["kind"]).to_owned(),
        namespace: namespace.filter(|it| !it.is_empty()).map(str::to_owned),
    };
    sort.named(text(&body["metadata"]["name"]))
}
