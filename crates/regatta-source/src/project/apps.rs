//! Reads `apps`, and finds the targets of each.

use std::sync::{Arc, OnceLock};

use regatta_core::Error;
use regatta_core::digest::{Digest, Digester};
use regatta_core::names;
use regatta_core::object::entries;
use regatta_core::origin::Place;
use regatta_core::path::FieldPath;
use regatta_core::selector::Selector;
use regatta_core::target::{Labels, Target};
use regatta_core::wave::Strategy;
use serde_json::json;

use super::definition::WrittenApp;
use super::dependencies::{Need, Unordered};
use super::findings::{Findings, each};
use super::inputs::Inputs;
use super::kind::Kind;
use super::layer::Compiler;
use super::spelling::{Spellings, typed_key};
use super::{App, Vars, format, rollout};
use crate::render::memo::Memo;

/// Keys that say where and when an app goes, and so are no part of its version.
const ROUTING: [&str; 4] = ["dependsOn", "paused", "rollout", "where"];

/// An app that has yet to be given its targets.
pub(super) struct Unplaced<'a> {
    written: &'a format::App,
    path: FieldPath,
    labels: Labels,
    /// `None` if its source cannot be looked at, and its keys don't tell.
    pub kind: Option<Kind>,
    selector: Selector,
    definition: WrittenApp,
}

impl<'a> Unplaced<'a> {
    /// `targets` help to find a source whose path refers to them.
    pub fn read(
        (name, written): (&str, &'a format::App),
        targets: &[Target],
        spellings: &Spellings,
        inputs: &Arc<Inputs>,
        findings: &mut Findings,
    ) -> Self {
        let path = FieldPath::of(&["apps", name]);
        let mut compiler = Compiler::new(spellings, inputs, findings);
        let mut layers = vec![compiler.layer(None, &written.settings, &path)];
        let mut paths = vec![path.clone()];
        for (path, it) in each(&written.overrides, &path.field("overrides")) {
            layers.push(compiler.layer(Some(&it.r#where), &it.settings, &path));
            paths.push(path);
        }
        let labels = format::labels(&written.labels);
        let definition = WrittenApp {
            name: name.to_owned(),
            app: json!({"name": name, "labels": labels}),
            layers,
            text: text_digest(name, spellings, &path),
            probes: Vec::new(),
            inputs: Arc::clone(inputs),
            in_objects: OnceLock::new(),
            versions: Memo::default(),
        };
        let selector = findings.parse(&path, "where", written.r#where.as_ref());
        let mut app = Self {
            written,
            path,
            labels,
            kind: None,
            selector: selector.unwrap_or_default(),
            definition,
        };
        let found = app.find_kind(targets);
        app.kind = found.or_else(|| Kind::suggested_by(&app.definition.layers));
        app.check(found, spellings, findings);
        if app.kind != Some(Kind::Compose) {
            for path in &paths {
                let typed = [path.field("values"), path.field("patches")];
                for (path, remark) in typed.iter().flat_map(|it| spellings.surprises(it)) {
                    findings.note(&path, remark);
                }
            }
        }
        app
    }

    fn find_kind(&self, targets: &[Target]) -> Option<Kind> {
        let (definition, vars) = (&self.definition, Vars::new());
        let own = definition.stack(&definition.layers[..1], None, &vars);
        let matching = targets.iter().filter(|it| self.selector.matches(it));
        let others = matching.map(|target| definition.stack_for(target, &vars));
        let mut stacks = std::iter::once(own).chain(others);
        stacks.find_map(|stack| stack.source().ok().as_ref().map(Kind::of))
    }

    /// What depends on the target or on files is left until a release needs it.
    fn check(&self, kind: Option<Kind>, spellings: &Spellings, findings: &mut Findings) {
        let (definition, name) = (&self.definition, &self.definition.name);
        let named = match self.kind {
            Some(Kind::Objects | Kind::Chart) => names::check_label(name, "an app on a cluster"),
            Some(Kind::Compose) | None => names::check_project(name, "an app"),
        };
        findings.keep(&self.path, named);

        let mut others = entries(&spellings.written["apps"]).map(|(other, _)| other);
        if let Some(twin) = others.find(|it| *it < name && typed_key(it) == typed_key(name)) {
            let error = Error::new(format!("to YAML, `{name}` and `{twin}` are the same"));
            findings.error(&self.path, error.hint("rename one of the two apps"));
        }

        let overrides = self.written.overrides.iter().map(|it| &it.settings);
        let has_source = |it: &format::Settings| {
            let has_chart = it.helm.as_ref().is_some_and(|helm| helm.chart.is_some());
            has_chart || it.path.is_some() || it.files.is_some()
        };
        if !overrides.chain([&self.written.settings]).any(has_source) {
            let error = Error::new(format!("app {name} has no source"));
            let hint = "give it a `path`, or `helm` with a `chart`";
            findings.error(&self.path, error.hint(hint));
        }

        if let Some(kind) = kind.filter(|_| definition.has_one_source()) {
            for layer in &definition.layers {
                findings.keep(&self.path, kind.check(layer, definition.has_expressions()));
            }
        }
    }

    /// `are_real` is whether `targets` are all that there are, so that a selector should match one.
    pub fn place(
        mut self,
        targets: &[Target],
        are_real: bool,
        default: &Arc<Strategy>,
        spellings: &Spellings,
        findings: &mut Findings,
    ) -> Unordered {
        let runs_on = |it: &Target| self.kind.is_none_or(|kind| kind.runs_on(&it.access));
        let (positions, own): (Vec<usize>, Vec<&Target>) = (targets.iter().enumerate())
            .filter(|(_, target)| self.selector.matches(target) && runs_on(target))
            .unzip();
        let (strategy, rollout_path) = match &self.written.rollout {
            Some(written) => {
                let path = self.path.field("rollout");
                (
                    Arc::new(rollout::strategy(written, &path, spellings, findings)),
                    path,
                )
            }
            None => (Arc::clone(default), FieldPath::of(&["rollout"])),
        };
        if are_real {
            findings.keep(&rollout_path.field("waves"), strategy.waves(&own));
            rollout::note_idle_waves(&strategy, targets, &rollout_path, findings);
            self.note_idle_selectors(targets, &own, findings);
        }

        let probes = match (self.definition.has_files_by_target(), self.kind) {
            (true, _) => own.len(),
            (false, Some(Kind::Compose) | None) => 1,
            (false, _) => 0,
        };
        self.definition.probes = own.into_iter().take(probes).cloned().collect();
        Unordered {
            needs: self.needs(findings),
            app: App {
                name: self.definition.name.clone(),
                labels: self.labels,
                depends_on: Vec::new(),
                targets: positions,
                paused: self.written.paused,
                strategy,
                definition: Box::new(self.definition),
            },
        }
    }

    fn note_idle_selectors(&self, targets: &[Target], own: &[&Target], findings: &mut Findings) {
        let name = &self.definition.name;
        if own.is_empty() {
            let why = match self.kind {
                Some(kind) if targets.iter().any(|it| self.selector.matches(it)) => {
                    format!("it needs {}", kind.needs())
                }
                _ => "its `where` matches none".to_owned(),
            };
            let remark = format!("{name} goes to no target: {why}");
            return findings.note(&self.path.field("where"), remark);
        }
        for (path, layer) in each(&self.definition.layers[1..], &self.path.field("overrides")) {
            if !own.iter().any(|target| layer.selector.matches(target)) {
                findings.note(&path, format!("this override matches no target of {name}"));
            }
        }
    }

    /// A word alone is a name, though a selector could be one too.
    fn needs(&self, findings: &mut Findings) -> Vec<(Need, Place)> {
        let path = self.path.field("dependsOn");
        let written = self.written.depends_on.iter().flat_map(|it| it.each(&path));
        let need = |(path, text): (FieldPath, &String)| {
            let need = if text.is_empty() || text.contains(['=', '!', '(', ',']) {
                text.parse().map(Need::Labelled).map_err(Error::new)
            } else {
                Ok(Need::Named(text.clone()))
            };
            Some((findings.keep(&path, need)?, findings.place(&path)))
        };
        written.filter_map(need).collect()
    }
}

/// One spelling alone would not tell `1.10` from `1.1`, and the other not `"1"` from `1`.
fn text_digest(name: &str, spellings: &Spellings, path: &FieldPath) -> Digest {
    let mut digester = Digester::default();
    digester.text(name);
    for spelling in [spellings.written(path), spellings.typed(path)] {
        for (key, value) in entries(spelling).filter(|(key, _)| !ROUTING.contains(&key.as_str())) {
            digester.text(key).json(value);
        }
    }
    digester.finish()
}
