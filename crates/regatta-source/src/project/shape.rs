//! Holds a file to the JSON Schema, and mends it so far that the rest can still be checked.
//!
//! Serde stops at the first mistake and knows no lines. This knows only the parts of JSON Schema
//! that [`super::format`] gives rise to.

use regatta_core::fragment::Fragment;
use regatta_core::object::{entries, items, text};
use regatta_core::path::{FieldPath, Step, plain};
use regatta_core::{Error, Result};
use serde_json::{Map, Value, json};

use super::findings::{Findings, closest};
use super::spelling::Spellings;
use crate::scalar;

/// `written` has text for every scalar. The result has the types that `schema` asks for.
pub(super) fn conform(written: Value, schema: &Value, findings: &mut Findings) -> Value {
    let mut checker = Checker {
        root: schema,
        spellings: None,
        findings,
    };
    checker.value(written, schema, &FieldPath::default())
}

/// `fragment` with the types that `schema` asks for, or all that is wrong with it. Where the
/// schema takes anything, words mean what they mean to kubectl.
pub fn conform_fragment(fragment: &Fragment, schema: &Value) -> Result<Value> {
    let mut findings = Findings::new(fragment.origin.clone(), Vec::new());
    let spellings = Spellings {
        written: Value::Null,
        typed: fragment.typed.clone(),
    };
    let mut checker = Checker {
        root: schema,
        spellings: Some(&spellings),
        findings: &mut findings,
    };
    let value = checker.value(fragment.written.clone(), schema, &FieldPath::default());
    findings.finish().map(|_| value)
}

struct Checker<'a> {
    root: &'a Value,
    spellings: Option<&'a Spellings>,
    findings: &'a mut Findings,
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Anything,
    Nothing,
    Text,
    Choice(&'a [Value]),
    Flag,
    Count,
    Number,
    List(&'a Value),
    Map(&'a Value),
}

impl<'a> Checker<'a> {
    /// All that `schema` allows.
    fn forms(&self, schema: &'a Value) -> Vec<Form<'a>> {
        if let Some(pointer) = text(&schema["$ref"]).strip_prefix('#') {
            return self.forms(self.root.pointer(pointer).unwrap_or(&Value::Null));
        }
        if let Some(forms) = schema.get("anyOf").or(schema.get("allOf")) {
            return items(forms).iter().flat_map(|it| self.forms(it)).collect();
        }
        if let Some(choices) = schema.get("enum") {
            return vec![Form::Choice(items(choices))];
        }
        let form = |name: &Value| match text(name) {
            "null" => Form::Nothing,
            "string" => Form::Text,
            "number" => Form::Number,
            "boolean" => Form::Flag,
            "integer" => Form::Count,
            "array" => Form::List(&schema["items"]),
            "object" => Form::Map(schema),
            _ => Form::Anything,
        };
        match &schema["type"] {
            Value::Array(names) => names.iter().map(form).collect(),
            name => vec![form(name)],
        }
    }

    fn value(&mut self, value: Value, schema: &'a Value, path: &FieldPath) -> Value {
        let forms = self.forms(schema);
        let form = forms.iter().copied().find(|form| form.takes(&value));
        match (form, value) {
            (Some(Form::List(schema)), Value::Array(items)) => (items.into_iter().enumerate())
                .map(|(at, item)| self.value(item, schema, &path.then(Step::Index(at))))
                .collect(),
            (Some(Form::Map(schema)), Value::Object(fields)) => self.map(fields, schema, path),
            (Some(Form::Map(schema)), _) => self.map(Map::new(), schema, path),
            (Some(Form::Flag | Form::Count | Form::Number), Value::String(word)) => {
                scalar::resolve(&word).unwrap_or_default()
            }
            (Some(Form::Anything), value) => {
                (self.spellings).map_or(value, |it| it.typed(path).clone())
            }
            (Some(_), value) => value,
            (None, value) => {
                self.findings.flaw(path, mismatch(&value, &forms, path));
                self.blank(schema, path)
            }
        }
    }

    fn map(&mut self, given: Map<String, Value>, schema: &'a Value, path: &FieldPath) -> Value {
        let mut fields = Map::new();
        let Some(properties) = schema.get("properties") else {
            let of_entries = &schema["additionalProperties"];
            for (key, value) in given {
                let value = self.value(value, of_entries, &path.field(&key));
                fields.insert(key, value);
            }
            return fields.into();
        };

        let known: Vec<&str> = entries(properties).map(|(key, _)| key.as_str()).collect();
        for (key, value) in given {
            let path = path.field(&key);
            if let Some(schema) = properties.get(&key) {
                // A list whose items are all commented out is one that is not there.
                if !(value.is_null() && matches!(self.forms(schema)[..], [Form::List(_)])) {
                    fields.insert(key, self.value(value, schema, &path));
                }
                continue;
            }
            let meant = closest(&key, &known);
            let hint = meant.map_or_else(
                || format!("the keys here are {}", known.join(", ")),
                |meant| format!("did you mean `{meant}`?"),
            );
            let error = Error::new(format!("unknown key `{key}`")).hint(hint);
            self.findings.flaw(&path, error);
            if let Some(meant) = meant.filter(|meant| !fields.contains_key(*meant)) {
                let value = self.value(value, &properties[meant], &path);
                fields.insert(meant.to_owned(), value);
            }
        }
        for key in items(&schema["required"]).iter().map(text) {
            if !fields.contains_key(key) {
                let (schema, path) = (&properties[key], path.field(key));
                let hint = text(&schema["description"]);
                let error = Error::new(format!("`{key}` is missing"))
                    .hint(format!("add `{key}: ...`. {hint}"));
                self.findings.flaw(&path, error);
                fields.insert(key.to_owned(), self.blank(schema, &path));
            }
        }
        fields.into()
    }

    /// Stands in for a part whose flaw has been reported.
    fn blank(&mut self, schema: &'a Value, path: &FieldPath) -> Value {
        match self.forms(schema).first() {
            Some(Form::Text) => json!(""),
            Some(Form::Choice([first, ..])) => first.clone(),
            Some(Form::Flag) => json!(false),
            Some(Form::Count | Form::Number) => json!(0),
            Some(Form::List(_)) => json!([]),
            Some(Form::Map(schema)) => self.map(Map::new(), schema, path),
            _ => Value::Null,
        }
    }
}

impl Form<'_> {
    fn takes(self, value: &Value) -> bool {
        let typed = || scalar::resolve(text(value)).unwrap_or_default();
        match self {
            Self::Anything => true,
            Self::Nothing => value.is_null(),
            Self::Text => value.is_string(),
            Self::Choice(choices) => choices.contains(value),
            Self::Flag => typed().is_boolean(),
            Self::Count => typed().is_u64(),
            Self::Number => typed().is_number(),
            Self::List(_) => value.is_array(),
            Self::Map(_) => value.is_object() || value.is_null(),
        }
    }

    fn name(self) -> Option<String> {
        Some(match self {
            Self::Anything | Self::Nothing => return None,
            Self::Text => "text".to_owned(),
            Self::Choice(choices) => choices.iter().map(plain).collect::<Vec<_>>().join(" or "),
            Self::Flag => "true or false".to_owned(),
            Self::Count => "a whole number".to_owned(),
            Self::Number => "a number".to_owned(),
            Self::List(_) => "a list".to_owned(),
            Self::Map(_) => "a map".to_owned(),
        })
    }
}

/// The value is left out, since it may be a secret that was pasted in the wrong place.
fn mismatch(value: &Value, forms: &[Form], path: &FieldPath) -> Error {
    let takes_text = forms.iter().any(|form| matches!(form, Form::Text));
    let mut names: Vec<String> = (forms.iter())
        .filter(|form| !(takes_text && matches!(form, Form::Flag | Form::Number)))
        .filter_map(|form| form.name())
        .collect();
    names.dedup();
    let subject = match path.steps().last() {
        Some(Step::Field(key)) => format!("`{key}`"),
        Some(_) => "this item".to_owned(),
        None => "the file".to_owned(),
    };
    let error = Error::new(format!("{subject} must be {}", names.join(" or ")));
    match (value, forms) {
        (Value::Null, _) => error.hint("give it a value, or remove it"),
        (_, [Form::List(_)]) => error.hint("put it in [ ], or start each item with `- `"),
        _ => error,
    }
}
