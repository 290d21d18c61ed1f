//! Fills in the expressions in rendered objects, and makes objects of the results.

use regatta_core::object::Object;
use regatta_core::{Error, Result};
use serde_json::{Map, Value};

use super::chart;
use crate::manifests::{Manifests, Written};
use crate::recipe::{Patch, Recipe};
use crate::template::{self, OPEN, SECRETS, Stash};
use crate::yaml::Document;

/// Expressions that read other objects go into `stash`.
pub(super) fn fill(documents: &mut [Document], recipe: &Recipe, stash: &mut Stash) -> Result<()> {
    let Some(variables) = &recipe.variables else {
        return Ok(());
    };
    let filled = documents.iter_mut().map(|Document { value, origin }| {
        let formulas = template::fill(value, variables, origin)?;
        stash.hide(value, formulas);
        Ok(())
    });
    Error::all(filled.filter_map(Result::err)).map_err(|error| with_remedies(error, recipe))
}

/// The recipe's patches, with their formulas in `stash`.
pub(super) fn patches(recipe: &Recipe, stash: &mut Stash) -> Vec<Patch> {
    let mut patches = recipe.patches.clone();
    for patch in &mut patches {
        stash.hide(&mut patch.patch, std::mem::take(&mut patch.formulas));
    }
    patches
}

pub(super) fn objects(written: Written, stash: &Stash) -> Manifests {
    written.into_objects(|Document { mut value, origin }| {
        let formulas = stash.recover(&mut value);
        let place = formulas.first().and_then(|it| it.place.as_ref());
        if let Some(place) = place.filter(|_| chart::hook_events(&value).is_some()) {
            return Err(Error::new("a hook cannot read other objects").at(place).hint(
                "put the value into a ConfigMap or a Secret of the app, and have the hook use that",
            ));
        }
        Object::with_formulas(value, formulas, origin)
    })
}

/// Escapes what only looks like an expression, because the chart has copied it from its `values`.
/// Escaping the values themselves would change those that the chart encodes or hashes.
pub(super) fn spare_copies(documents: &mut [Document], values: Map<String, Value>) {
    let mut lines = Vec::new();
    each_marked_text(&mut values.into(), &mut |text| {
        let quoted = Value::from(text.as_str()).to_string();
        let spellings = text.lines().chain([&quoted[1..quoted.len() - 1]]);
        // The mere start of an expression is also that of each real one.
        let is_telling = |line: &&str| line.rfind(OPEN) > Some(0) || line.contains("}}");
        lines.extend(
            spellings
                .map(str::trim)
                .filter(is_telling)
                .map(str::to_owned),
        );
    });
    if lines.is_empty() {
        return;
    }

    let mut escape = |text: &mut String| {
        let is_a_copy = |at: &usize| {
            let is_in = |line: &String| {
                let mut starts = line
                    .match_indices(OPEN)
                    .filter_map(|(it, _)| at.checked_sub(it));
                starts.any(|start| text.as_bytes()[start..].starts_with(line.as_bytes()))
            };
            lines.iter().any(is_in)
        };
        let marks = text.rmatch_indices(OPEN).map(|(at, _)| at);
        for at in marks.filter(is_a_copy).collect::<Vec<_>>() {
            text.insert(at, '$');
        }
    };
    for document in documents {
        each_marked_text(&mut document.value, &mut escape);
    }
}

/// Keys too.
fn each_marked_text(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) if text.contains(OPEN) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|it| each_marked_text(it, visit)),
        Value::Object(fields) => {
            for (mut key, mut field) in std::mem::take(fields) {
                if key.contains(OPEN) {
                    visit(&mut key);
                }
                each_marked_text(&mut field, visit);
                fields.insert(key, field);
            }
        }
        _ => {}
    }
}

/// Says where each secret that `error` misses comes from.
fn with_remedies(error: Error, recipe: &Recipe) -> Error {
    let text = error.to_string();
    let missed = (recipe.unset_secrets.iter())
        .filter(|(name, _)| text.contains(&format!("`{SECRETS}.{name}`")));
    template::with_remedies(error, missed.map(|(_, remedy)| remedy.clone()))
}
