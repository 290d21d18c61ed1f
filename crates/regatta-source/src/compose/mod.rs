//! Turns a Compose project into objects, in the form that [`regatta_core::compose`] describes.

mod digest;
mod extensions;
mod forms;
mod program;
mod screening;
mod shipping;
mod variables;
mod views;

use std::path::PathBuf;

use regatta_core::compose::{self, API_VERSION, Circumstances, NETWORK, SERVICE, VOLUME};
use regatta_core::object::{Object, entries, text};
use regatta_core::origin::Origin;
use regatta_core::path::FieldPath;
use regatta_core::{Error, Result};
use serde_json::{Map, Value, json};

pub(crate) use self::digest::digest;
pub use self::program::Files;
use self::program::Program;
use self::shipping::Shipper;
pub use self::variables::Variables;
pub(crate) use self::variables::is_reserved;
use self::views::Views;
use crate::bounds;
use crate::manifests::{self, Manifests};

const SECTIONS: [&str; 6] = [
    "name", "services", "networks", "volumes", "configs", "secrets",
];

/// Keys of a service that are for Compose's own commands, or have had their effect once it is read.
const SPENT: [&str; 6] = [
    "attach",
    "build",
    "develop",
    "env_file",
    "label_file",
    "profiles",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    pub app: Option<String>,
    pub profiles: Vec<String>,
    pub env_files: Vec<PathBuf>,
    pub variables: Variables,
    /// For routes that name no hostname.
    pub domain: Option<String>,
    /// The hosts do not share this machine's files.
    pub is_remote: bool,
}

pub struct Project {
    pub name: String,
    pub manifests: Manifests,
    pub circumstances: Circumstances,
    /// The services whose image is built here, each with that image.
    pub built: Vec<(String, String)>,
    program: Program,
}

impl Project {
    /// `None` if neither the options nor the project give it a name.
    pub fn read(files: Files, options: &Options) -> Result<Option<Self>> {
        let program = Program::new(files, options);
        let views = Views::read(&program)?;
        let folder = program.files.folder();
        let is_named = options.app.is_some()
            || variables::is_a_name(&views.raw["name"], &views.unset)
            || variables::setting("COMPOSE_PROJECT_NAME", &folder, &options.env_files).is_some();
        if !is_named {
            return Ok(None);
        }

        let name = text(&views.settled["name"]).to_owned();
        let written = manifests::documents(program.files.main(), &mut Vec::new())
            .ok()
            .and_then(|mut documents| documents.pop());
        // A server deletes its checkout at the next commit, so no host may mount from there.
        let is_remote = options.is_remote || bounds::are_set();
        let mut translator = Translator {
            app: &name,
            views: &views,
            options,
            origin: written.map_or_else(
                || Origin::named(&program.files.place().file),
                |document| document.origin,
            ),
            shipper: Shipper::new(&name, &program, &views.settled, is_remote)?,
            manifests: Manifests::default(),
        };
        translator.translate();
        let mut manifests = translator.manifests;
        manifests.notes.append(&mut translator.shipper.notes);

        if !views.unset.is_empty() {
            manifests.notes.push(format!(
                "these variables are not set, and count as empty: {}",
                views.unset.join(", ")
            ));
        }
        let circumstances = Circumstances {
            folder,
            dormant: views.dormant(),
            blanks: views.blanks(&program),
        };
        let built = entries(&views.settled["services"])
            .filter(|(_, service)| service.get("build").is_some())
            .map(|(key, service)| (key.clone(), image(&name, key, service)))
            .collect();
        Ok(Some(Self {
            name,
            manifests,
            circumstances,
            built,
            program,
        }))
    }

    /// Builds and tags the images, with these variables added to Compose's environment.
    pub fn build(&self, pull: bool, variables: &[(&str, String)]) -> Result<()> {
        let words = ["build"]
            .into_iter()
            .chain(pull.then_some("--pull"))
            .chain(self.built.iter().map(|(service, _)| service.as_str()));
        // Provenance has a time in it, so each build would give another image.
        let variables = [
            variables,
            &[("BUILDX_NO_DEFAULT_ATTESTATIONS", "1".to_owned())],
        ]
        .concat();
        self.program
            .build(&words.collect::<Vec<_>>(), &variables)
            .map_err(|error| error.context("the build failed"))
    }
}

struct Translator<'a> {
    app: &'a str,
    views: &'a Views,
    options: &'a Options,
    origin: Origin,
    shipper: Shipper<'a>,
    manifests: Manifests,
}

impl Translator<'_> {
    fn translate(&mut self) {
        let settled = &self.views.settled;
        for (key, _) in entries(settled)
            .filter(|(key, _)| !key.starts_with("x-") && !SECTIONS.contains(&key.as_str()))
        {
            let place = self.origin.within(&FieldPath::of(&[key]));
            self.manifests.errors.push(
                Error::new(format!("`{key}` is not supported"))
                    .at(place.place())
                    .hint("remove it"),
            );
        }
        for (section, kind) in [("networks", NETWORK), ("volumes", VOLUME)] {
            for (key, body) in entries(&settled[section]) {
                let mut fields: Map<String, Value> = body.as_object().cloned().unwrap_or_default();
                fields.retain(|field, value| field != "name" && *value != json!({}));
                fields.insert("key".to_owned(), key.as_str().into());
                self.add(
                    kind,
                    text(&body["name"]),
                    &[section, key],
                    Ok(fields.into()),
                );
            }
        }
        let mut has_routes = false;
        for (name, service) in entries(&settled["services"]) {
            let origin = self.origin.within(&FieldPath::of(&["services", name]));
            let body = self.service(name, service.clone(), &origin);
            has_routes |= body.as_ref().is_ok_and(compose::is_published);
            self.add(SERVICE, name, &["services", name], body);
        }
        if has_routes {
            let body = json!({"key": "regatta-ingress", "internal": true});
            self.add(NETWORK, &compose::ingress_network(self.app), &[], Ok(body));
        }
    }

    fn add(&mut self, kind: &str, name: &str, path: &[&str], body: Result<Value>) {
        let origin = self.origin.within(&FieldPath::of(path));
        let body = body.map_err(|error| error.about(&compose::id(kind, name)).at(origin.place()));
        let object = body.and_then(|mut body| {
            (body["apiVersion"], body["kind"], body["metadata"]) =
                (API_VERSION.into(), kind.into(), json!({"name": name}));
            Object::new(body, origin)
        });
        match object {
            Ok(object) => self.manifests.objects.push(object),
            Err(error) => self.manifests.errors.push(error),
        }
    }

    fn service(&mut self, name: &str, mut service: Value, origin: &Origin) -> Result<Value> {
        let (settled, written) = (&self.views.settled, &self.views.whole["services"][name]);
        service["image"] = image(self.app, name, &service).into();
        if let Some(fields) = service.as_object_mut() {
            fields.retain(|key, value| !value.is_null() && !SPENT.contains(&key.as_str()));
        }
        forms::update(&mut service, &self.views.raw["services"][name]);
        let secrets = self.views.secrets_of(name);
        if !secrets.is_empty() {
            service["variables"] = secrets.into();
        }
        if let Some(networks) = service.get_mut("networks") {
            let real = |(key, settings): (&String, &Value)| {
                (
                    text(&settled["networks"][key]["name"]).to_owned(),
                    if settings.is_null() {
                        json!({})
                    } else {
                        settings.clone()
                    },
                )
            };
            *networks = entries(networks).map(real).collect();
        }
        for mount in service
            .get_mut("volumes")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            if mount["type"] == "volume" && mount["source"].is_string() {
                mount["source"] = settled["volumes"][text(&mount["source"])]["name"].clone();
            }
        }
        self.shipper.ship(&mut service, written, origin)?;
        let context = extensions::Context {
            app: self.app,
            service: name,
            domain: self.options.domain.as_deref(),
            folder: &self.shipper.folder,
            origin,
        };
        extensions::add(&mut service, written, &context)?;
        Ok(service)
    }
}

/// Compose names an image that it builds after the project and the service.
fn image(app: &str, name: &str, service: &Value) -> String {
    service["image"]
        .as_str()
        .map_or_else(|| format!("{app}-{name}"), str::to_owned)
}
