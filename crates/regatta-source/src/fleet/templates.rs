//! Fills a cluster's name and labels into values. `${ }` is Go's template language with Sprig, and
//! so is a chart's, so Helm evaluates it.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regatta_core::path::plain;
use regatta_core::target::{Labels, Target};
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use super::matcher;
use super::options::Helm;
use crate::program::Scratch;
use crate::render::habits::action_end;
use crate::render::helm::Template;
use crate::values::Values;
use crate::yaml;

const LABEL_PREFIX: &str = "global.fleet.clusterLabels.";
const OPENING: &str = "${";
/// What Go prints for a key that a map lacks.
const NO_VALUE: &str = "<no value>";

pub(super) fn fill(values: Values, helm: &Helm, target: &Target) -> Result<Values> {
    let labels = matcher::labels(target);
    let mut values = Value::from(values);
    substitute_labels(&mut values, &labels);
    if !helm.is_verbatim {
        let context = json!({
            "ClusterName": target.name,
            "ClusterNamespace": "fleet-default",
            "ClusterLabels": labels,
            "ClusterAnnotations": {},
            "ClusterValues": {},
        });
        let mut templates: Vec<String> = helm.template_values.values().cloned().collect();
        rewrite(values.clone(), &mut |template| {
            templates.push(template.to_owned());
            Ok(template.into())
        })?;
        let mut results = evaluate(&templates, context)?.into_iter();
        let whole: Vec<_> = helm.template_values.keys().zip(results.by_ref()).collect();
        values = rewrite(values, &mut |template| {
            let result = results.next().unwrap_or_default();
            if is_written_bare(template) {
                parse(&result)
            } else {
                Ok(result.into())
            }
        })?;
        for (key, result) in whole {
            values[key] = parse(&result)?;
        }
    }
    Ok(serde_json::from_value(values).unwrap_or_default())
}

/// A label that the target lacks is empty. Text that is itself an item of a list is left alone.
fn substitute_labels(value: &mut Value, labels: &Labels) {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|it| substitute_labels(it, labels)),
        Value::Object(fields) => {
            for field in fields.values_mut() {
                match field
                    .as_str()
                    .and_then(|text| text.strip_prefix(LABEL_PREFIX))
                {
                    Some(key) => *field = labels.get(key).cloned().unwrap_or_default().into(),
                    None => substitute_labels(field, labels),
                }
            }
        }
        _ => {}
    }
}

/// Replaces each key and each text that has a template in it, always in the same order.
fn rewrite(value: Value, result: &mut dyn FnMut(&str) -> Result<Value>) -> Result<Value> {
    match value {
        Value::String(text) if text.contains(OPENING) => result(&text),
        Value::Array(items) => items.into_iter().map(|it| rewrite(it, result)).collect(),
        Value::Object(fields) => (fields.into_iter())
            .map(|(key, it)| Ok((plain(&rewrite(key.into(), result)?), rewrite(it, result)?)))
            .collect(),
        other => Ok(other),
    }
}

/// Fleet writes the values as YAML, evaluates that, and reads it again. So the result of a template
/// that needs no quotes can be a number or a list, and any other stays text.
fn is_written_bare(template: &str) -> bool {
    !template.contains('\n') && parse(template).is_ok_and(|read| read == template)
}

fn parse(result: &str) -> Result<Value> {
    yaml::value("the result of a template", result.as_bytes())
}

/// The text that each template gives, from one run of Helm.
fn evaluate(templates: &[String], context: Value) -> Result<Vec<String>> {
    if !templates.iter().any(|it| it.contains(OPENING)) {
        return Ok(templates.to_vec());
    }
    let mut file = String::new();
    for (at, template) in templates.iter().enumerate() {
        let body = translate(template, &context)?;
        _ = writeln!(file, r#"{{{{ define "{at}" }}}}{body}{{{{ end }}}}"#);
        _ = writeln!(
            file,
            r#"r{at}: "{{{{ include "{at}" .Values | b64enc }}}}""#
        );
    }
    let chart = Scratch::new()?;
    chart.write(
        "Chart.yaml",
        "{apiVersion: v2, name: fleet, version: 1.0.0}",
    )?;
    chart.write("templates/values.yaml", file)?;
    let run = Template {
        release_name: "fleet",
        values: serde_json::from_value(context).unwrap_or_default(),
        ..Template::default()
    };
    let printed = parse(
        &run.run(chart.path())
            .map_err(|error| failed(&error.to_string()))?,
    )?;
    let result = |(at, template): (usize, &String)| {
        let bytes = BASE64_STANDARD.decode(plain(&printed[format!("r{at}")]));
        let text = String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned();
        if text.contains(NO_VALUE) {
            return Err(failed(&format!("something in `{template}` has no value")));
        }
        Ok(text)
    };
    templates.iter().enumerate().map(result).collect()
}

/// The same template with Helm's delimiters.
fn translate(template: &str, context: &Value) -> Result<String> {
    let literal = |text: &str| text.replace('{', r#"{{ "{" }}"#);
    let (mut translated, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once(OPENING) {
        let end = action_end(after, "}").ok_or_else(|| failed("a `${` is not closed"))?;
        let action = strict(&after[..end], context);
        translated.extend([&literal(before), "{{", &action, "}}"]);
        rest = &after[end + 1..];
    }
    Ok(translated + &literal(rest))
}

/// Fleet fails on a key that a map lacks, where Helm carries on with nothing.
fn strict(action: &str, context: &Value) -> String {
    let is_in_a_path = |c: char| c.is_alphanumeric() || "_.$".contains(c);
    let checked = |piece: &str| {
        let path = piece.trim_end_matches(|c| !is_in_a_path(c));
        let keys = path.trim_start_matches('$');
        if keys.starts_with(".Cluster") && context.pointer(&keys.replace('.', "/")).is_none() {
            return format!(
                r#"(fail "this target has no {keys}"){}"#,
                &piece[path.len()..]
            );
        }
        piece.to_owned()
    };
    action
        .split_inclusive(|c| !is_in_a_path(c))
        .map(checked)
        .collect()
}

/// Helm's message starts with a place in a file that the user has never seen.
fn failed(message: &str) -> Error {
    let reason = message
        .split_once("values.yaml:")
        .and_then(|(_, it)| it.split_once(' '));
    let reason = reason.map_or(message, |(_, reason)| reason);
    Error::new(format!("cannot fill in `${{ }}`: {}", reason.trim())).hint(
        "give the target the label, or set `helm.disablePreProcess` if `${` is no template here",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_template_is_translated_or_refused() {
        let context = json!({"ClusterLabels": {"env": "prod"}});
        let valid = [
            r#"{a} ${ .ClusterLabels.env | default "}" } ${- /* } */ -}${ $.ClusterLabels.b }"#,
            r"${ if eq `}` '\'' }{{ randInt 1 2 }}${ end }",
        ];
        regatta_fuzz::mutate(&valid, |template| {
            crate::render::habits::Habits::of_text(template);
            is_written_bare(template);
            let translated = translate(template, &context);
            assert!(translated.is_ok() || template.contains(OPENING));
            let name = super::super::layout::name(template);
            assert!((1..=53).contains(&name.len()) && !name.starts_with('-'));
        });
    }
}
