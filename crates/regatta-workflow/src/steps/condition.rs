//! Compiles and asks a step's condition, and tells a field that is missing from one that is misused.

use regatta_core::expression::{Expression, ExpressionError};
use regatta_core::origin::Origin;
use regatta_core::{Error, Result};
use regatta_source::template::Template;
use serde_json::Value;

use super::Context;

pub enum Truth {
    Holds,
    Fails,
    /// It reads a field or an item that is not there, as the error says.
    Lacks(Error),
}

/// Compiles one expression, with or without `${{ }}` around it.
pub fn condition(source: &str, known: &[&str], origin: &Origin) -> Result<Template> {
    let source = source.trim();
    let marked = if source.starts_with("${{") {
        source.to_owned()
    } else {
        format!("${{{{ {source} }}}}")
    };
    Template::compile(&marked.into(), known, origin)
}

/// Of `source`, which stands under `key` and sees one variable more than the step does.
pub fn truth(context: &Context<'_>, key: &str, source: &str, own: (&str, &Value)) -> Result<Truth> {
    match context.evaluate(key, source, &[own]) {
        Ok(Value::Bool(true)) => Ok(Truth::Holds),
        Ok(Value::Bool(false)) => Ok(Truth::Fails),
        Ok(_) => Err(Error::new(format!("`{key}` is neither true nor false"))
            .hint("compare the value with something")),
        Err(error) if lacks_a_field(context, source, own) => Ok(Truth::Lacks(error)),
        Err(error) => Err(error),
    }
}

fn lacks_a_field(context: &Context<'_>, source: &str, own: (&str, &Value)) -> bool {
    let bare = source.trim().strip_prefix("${{");
    let source = bare.and_then(|it| it.strip_suffix("}}")).unwrap_or(source);
    let variables = context.variables.iter().map(|(name, it)| (&**name, it));
    let variables: Vec<_> = variables.chain([own]).collect();
    let names: Vec<_> = variables.iter().map(|(name, _)| *name).collect();
    let value = Expression::compile(source, &names).and_then(|it| it.evaluate(&variables));
    matches!(value, Err(ExpressionError::Missing(_)))
}
