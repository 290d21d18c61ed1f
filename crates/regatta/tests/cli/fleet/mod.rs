//! Many apps on many targets.

mod gates;
mod going_back;
mod planning;
mod waves;

use std::fmt::Write;
use std::ops::Deref;

use serde_json::Value;

use crate::running::Running;
use crate::scene::{Ran, Scene, run};
use crate::stock::{config_map, deployment, documents, each};

/// Makes a release that never becomes healthy where no pods run.
const BAD: &str = "--var level=bad --var replicas=1 --timeout 8s";

/// A project whose targets are `t1`, `t2` and so on, each a namespace of one cluster.
pub struct Fleet(Scene);

impl Fleet {
    /// One app, `shop`, and more top-level keys in `rest`.
    pub fn new(targets: usize, rest: &str) -> Self {
        let fleet = Self::on("c1", "1");
        fleet.describe(targets, "shop: APP", rest);
        fleet
    }

    /// The source has the `ConfigMap` `flags`, and a Deployment of the image with this tag.
    pub fn on(context: &'static str, tag: &str) -> Self {
        let mut web = deployment("${{ app.name }}", tag);
        web["spec"]["replicas"] = "${{ int(vars.replicas) }}".into();
        let flags = config_map("${{ app.name }}-flags", "${{ vars.level }}");
        let scene = Scene::without_namespace(context);
        scene.source(&documents([&flags, &web]));
        Self(scene)
    }

    /// In `apps`, `APP` stands for the keys of an app, and `APP +` opens them for more.
    pub fn describe(&self, targets: usize, apps: &str, rest: &str) {
        let keys = "path: app, expressions: true, namespace: 'NS-${{ target.name }}'";
        let apps =
            (apps.replace("APP +", &format!("{{{keys},"))).replace("APP", &format!("{{{keys}}}"));
        let mut file = "name: NS\nvars: {level: one, replicas: '0'}\ntargets:\n".to_owned();
        for number in 1..=targets {
            let (context, env) = (self.context, if number == 1 { "staging" } else { "prod" });
            let _ = writeln!(
                file,
                "  t{number}: {{context: {context}, labels: {{env: {env}}}}}"
            );
        }
        self.write("regatta.yaml", &format!("{file}apps: {{{apps}}}\n{rest}\n"));
    }

    /// Rewrites a part of `regatta.yaml`.
    pub fn edit(&self, old: &str, new: &str) {
        let file = std::fs::read_to_string(self.folder().join("regatta.yaml")).unwrap();
        assert!(file.contains(old), "{old} in {file}");
        self.write("regatta.yaml", &file.replace(old, new));
    }

    pub fn run(&self, line: &str) -> Ran {
        run(&mut self.bare(line), "")
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(self.bare(line))
    }

    /// Applies, and holds that a second plan is empty.
    #[track_caller]
    pub fn ship(&self, flags: &str) -> Ran {
        let ran = self.run(&format!("apply --yes {flags}")).succeeds();
        self.run(&format!("plan --exit-code {flags}")).succeeds();
        ran
    }

    /// What the app `shop` has on each of the first `targets`, with `-` for nothing.
    pub fn levels(&self, targets: usize) -> String {
        let levels: Vec<_> = (1..=targets).map(|at| self.level_of("shop", at)).collect();
        levels.join(" ")
    }

    pub fn level_of(&self, app: &str, target: usize) -> String {
        let live = self.live(&format!("configmap/{app}-flags -n NS-t{target}"));
        live["data"]["level"].as_str().unwrap_or("-").to_owned()
    }

    /// As `status` has them.
    pub fn states(&self) -> String {
        words(&self.run("status -o json").json(), "state")
    }
}

/// One field of each release.
fn words(document: &Value, field: &str) -> String {
    let all = each(&document["releases"], field);
    let all: Vec<_> = all.iter().map(|it| it.as_str().unwrap()).collect();
    all.join(" ")
}

impl Deref for Fleet {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.0
    }
}
