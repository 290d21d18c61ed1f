//! The apps of a fleet as files, and the commands that take them to every cluster.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::bench::tool::{Contender, Tool};
use crate::lab::{Lab, images};
use crate::workload::Workload;

/// How many processes a peer gets.
pub const AT_A_TIME: u16 = 20;

/// How the apps are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Charts,
    Manifests,
}

/// One service, in a namespace with the app's name.
pub struct App {
    pub name: String,
    pub workload: Workload,
}

impl App {
    pub fn image(&self) -> &'static str {
        self.workload.services[0].image
    }
}

pub struct Project<'a> {
    lab: &'a Lab,
    name: &'static str,
    format: Format,
    pub apps: Vec<App>,
}

impl<'a> Project<'a> {
    pub fn create(lab: &'a Lab, name: &'static str, format: Format, apps: u16) -> Result<Self> {
        let apps = (1..=apps).map(|number| App {
            name: format!("{name}-{number}"),
            workload: Workload::new(1, number.into()),
        });
        let project = Self {
            lab,
            name,
            format,
            apps: apps.collect(),
        };
        project.apps.iter().try_for_each(|app| project.write(app))?;
        Ok(project)
    }

    /// Gives the first app the image that it does not have.
    pub fn change_one(&mut self) -> Result<()> {
        let image = &mut self.apps[0].workload.services[0].image;
        *image = match *image {
            images::WEB_1 => images::WEB_2,
            _ => images::WEB_1,
        };
        self.write(&self.apps[0])
    }

    /// Gives an app other settings, another password and perhaps another size.
    pub fn regenerate(&mut self, app: usize, seed: u64) -> Result<()> {
        self.apps[app].workload = Workload::new(1, seed);
        self.write(&self.apps[app])
    }

    /// Applies every app to every context, without waiting for pods.
    pub fn apply(&self, contender: &Contender, contexts: &[String]) -> Result<Command> {
        let jobs = match contender.tool {
            Tool::Regatta => {
                let mut command = self.regatta(contender, "apply", contexts, 0)?;
                command.args(["--yes", "--no-wait"]);
                return Ok(command);
            }
            Tool::Kubectl => self.kubectl_jobs(contexts),
            Tool::Helm => self.helm_jobs(contexts),
        };

        let words_per_job = jobs.first().context("there is nothing to apply")?.len();
        let list = self.folder().join("jobs");
        fs::write(&list, jobs.concat().join("\0"))?;
        let mut xargs = Command::new("xargs");
        self.lab
            .configure(&mut xargs)
            .arg("--null")
            .arg("--arg-file")
            .arg(list)
            .arg(format!("--max-args={words_per_job}"))
            .arg(format!("--max-procs={AT_A_TIME}"))
            .arg(&contender.program);
        Ok(xargs)
    }

    /// Writes a `regatta.yaml` with the contexts as one wave, and returns a command that reads it.
    pub fn regatta(
        &self,
        regatta: &Contender,
        verb: &str,
        contexts: &[String],
        tolerate: u8,
    ) -> Result<Command> {
        self.describe(contexts, tolerate, &json!({}))?;
        let mut command = regatta.command(self.lab);
        command.arg(verb).arg(self.folder());
        Ok(command)
    }

    /// Writes that file alone. Every app gets `app_keys` too.
    pub fn describe(&self, contexts: &[String], tolerate: u8, app_keys: &Value) -> Result<()> {
        let targets = contexts.iter();
        let targets = targets.map(|name| (name.clone(), json!({"context": name})));
        let apps = self.apps.iter().map(|App { name, .. }| {
            let mut app = app_keys.clone();
            app["path"] = format!("./apps/{name}").into();
            app["namespace"] = name.as_str().into();
            (name.clone(), app)
        });
        let file = json!({
            "name": self.name,
            "targets": targets.collect::<Map<_, Value>>(),
            "apps": apps.collect::<Map<_, Value>>(),
            "rollout": {"waves": [{"name": "all", "tolerate": tolerate}]},
        });
        fs::write(self.folder().join("regatta.yaml"), format!("{file:#}\n"))?;
        Ok(())
    }

    fn kubectl_jobs(&self, contexts: &[String]) -> Vec<Vec<String>> {
        let jobs = contexts.iter().map(|context| {
            vec![
                "apply".into(),
                "--server-side".into(),
                "--recursive".into(),
                format!("--filename={}", self.folder().join("apps").display()),
                format!("--context={context}"),
            ]
        });
        jobs.collect()
    }

    /// App by app, so that the jobs that run together are spread over the clusters.
    fn helm_jobs(&self, contexts: &[String]) -> Vec<Vec<String>> {
        let jobs = self.apps.iter().flat_map(|app| {
            contexts.iter().map(move |context| {
                vec![
                    "upgrade".into(),
                    "--install".into(),
                    app.name.clone(),
                    self.source(app).display().to_string(),
                    format!("--namespace={}", app.name),
                    format!("--kube-context={context}"),
                ]
            })
        });
        jobs.collect()
    }

    fn write(&self, app: &App) -> Result<()> {
        let source = self.source(app);
        match self.format {
            Format::Manifests => {
                fs::create_dir_all(&source)?;
                let manifests = app.workload.manifests(&app.name);
                fs::write(source.join("objects.yaml"), manifests)?;
            }
            Format::Charts => {
                fs::create_dir_all(source.join("templates"))?;
                let chart = json!({"apiVersion": "v2", "name": app.name, "version": "1.0.0"});
                fs::write(source.join("Chart.yaml"), chart.to_string())?;
                let values = json!({"image": app.image()});
                fs::write(source.join("values.yaml"), values.to_string())?;
                let template = app.workload.manifests("{{ .Release.Namespace }}");
                let template = template.replace(app.image(), "{{ .Values.image }}");
                fs::write(source.join("templates/objects.yaml"), template)?;
            }
        }
        Ok(())
    }

    fn source(&self, app: &App) -> PathBuf {
        self.folder().join("apps").join(&app.name)
    }

    pub fn folder(&self) -> PathBuf {
        self.lab.folder().join(self.name)
    }
}
