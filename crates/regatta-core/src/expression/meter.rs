//! Caps how much an expression may build. The interpreter only counts iterations, and a few of
//! those can double a text until the memory is gone.
//!
//! So each operand that is about to be copied goes through a function that weighs it first.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cel::common::ast::operators::ADD;
use cel::common::ast::{CallExpr, EntryExpr, Expr};
use cel::common::types::{CelBytes, CelList, CelMap, CelOptional, CelString};
use cel::common::value::{CowVal, Val};
use cel::{Context, ExecutionError, FunctionContext, IdedExpr};

use super::{ENVIRONMENT, is_predeclared};

/// In bytes of memory, roughly, for all of one evaluation.
pub(super) const MOST_BUILT: usize = 128 << 20;
const VALUE_WEIGHT: usize = 64;
const MAP_WEIGHT: usize = 256;

/// No source can spell a name with this mark.
const MARK: char = '@';
const WEIGH: &str = "@weigh";
/// Their results can be far larger than their operands together.
const MULTIPLYING: [&str; 3] = ["join", "replace", "split"];
/// Their results can be a few times larger than their operands, so they are weighed again.
const GROWING: [&str; 3] = ["encode", "format", "quote"];
/// They copy nothing, so a loop may call them on a large value.
const ONLY_READING: [&str; 9] = [
    "contains",
    "endsWith",
    "hasValue",
    "indexOf",
    "lastIndexOf",
    "matches",
    "size",
    "startsWith",
    "type",
];

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;
type Function =
    Box<dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> Outcome<'b, 'v> + Send + Sync>;

/// What one evaluation has built so far.
#[derive(Clone, Default)]
pub(super) struct Meter(Arc<AtomicUsize>);

impl Meter {
    /// Gives `context` the functions that a [`metered`] tree calls.
    pub fn install(context: &mut Context) -> Self {
        let meter = Self::default();
        let mut add = |name: &str, function: Function| {
            (context.add_function(name, function)).expect("no standard function has the mark");
        };
        let own = meter.clone();
        add(WEIGH, Box::new(move |call| own.weigh(call)));
        for name in MULTIPLYING {
            let own = meter.clone();
            add(
                &format!("{MARK}{name}"),
                Box::new(move |call| own.multiply(name, call)),
            );
        }
        meter
    }

    /// `||` and `&&` swallow errors, so this has to be asked whatever the result is.
    pub fn is_exceeded(&self) -> bool {
        self.0.load(Ordering::Relaxed) > MOST_BUILT
    }

    fn charge(&self, weight: impl FnOnce() -> usize) -> Result<(), ExecutionError> {
        if !self.is_exceeded() {
            (self.0).fetch_add(weight().min(MOST_BUILT + 1), Ordering::Relaxed);
        }
        if self.is_exceeded() {
            return Err(ExecutionError::function_error(WEIGH, "too large"));
        }
        Ok(())
    }

    fn weigh<'b, 'v>(&self, call: &mut FunctionContext<'b, 'v>) -> Outcome<'b, 'v> {
        let operand = call.args.pop();
        let operand = operand.ok_or_else(|| ExecutionError::function_error(WEIGH, "no operand"))?;
        self.charge(|| weight(operand.as_ref()))?;
        Ok(operand)
    }

    /// Calls the method `name` on the first argument, if there is room for its result.
    fn multiply<'b, 'v>(&self, name: &str, call: &mut FunctionContext<'b, 'v>) -> Outcome<'b, 'v> {
        let operands = std::mem::take(&mut call.args);
        let method = (ENVIRONMENT.function(name))
            .and_then(|declared| declared.find_overload(true, &operands))
            .ok_or_else(|| ExecutionError::function_error(name, "its operands do not fit it"))?;
        self.charge(|| growth(name, &operands))?;
        method(operands)
    }
}

/// The same expression, with its operands weighed.
pub(super) fn metered(tree: &IdedExpr) -> IdedExpr {
    let mut tree = tree.clone();
    rewrite(&mut tree);
    tree
}

fn rewrite(tree: &mut IdedExpr) {
    match &mut tree.expr {
        Expr::Call(call) => rewrite_call(call),
        Expr::Comprehension(it) => {
            rewrite(&mut it.iter_range);
            rewrite(&mut it.loop_step);
        }
        Expr::List(list) => list.elements.iter_mut().for_each(weigh),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    weigh(&mut entry.key);
                    weigh(&mut entry.value);
                }
            }
        }
        Expr::Select(select) => rewrite(&mut select.operand),
        // No type of struct is declared, so none can be built.
        Expr::Struct(_) | Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => {}
    }
}

fn rewrite_call(call: &mut CallExpr) {
    let name = call.func_name.as_str();
    let copies = builds(name) && !ONLY_READING.contains(&name);
    let has_a_namespace = (call.target.as_deref())
        .is_some_and(|it| matches!(&it.expr, Expr::Ident(name) if is_predeclared(name)));
    let target = call.target.as_deref_mut().filter(|_| !has_a_namespace);
    for operand in target.into_iter().chain(&mut call.args) {
        if copies {
            weigh(operand);
        } else {
            rewrite(operand);
        }
    }
    if MULTIPLYING.contains(&name)
        && let Some(target) = call.target.take()
    {
        call.func_name.insert(0, MARK);
        call.args.insert(0, *target);
    }
}

/// Of the operators, only `+` does.
fn builds(function: &str) -> bool {
    function == ADD || function.starts_with(|first: char| first.is_ascii_alphabetic())
}

fn weigh(operand: &mut IdedExpr) {
    // Weighing these again would double the depth of the tree, and so of the stack. And the
    // interpreter appends in place only to a loop's result that it can recognise.
    let is_weighed_in_parts = match &operand.expr {
        Expr::Call(call) => builds(&call.func_name) && !GROWING.contains(&&*call.func_name),
        Expr::Ident(name) => name.starts_with(MARK),
        other => matches!(other, Expr::List(_) | Expr::Map(_)),
    };
    rewrite(operand);
    if is_weighed_in_parts {
        return;
    }
    operand.expr = Expr::Call(CallExpr {
        func_name: WEIGH.to_owned(),
        target: None,
        args: vec![std::mem::take(operand)],
    });
}

fn weight<'v>(value: &(dyn Val + 'v)) -> usize {
    let inside = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let entries = map.inner().iter();
        let entries = entries.map(|(key, value)| weight(key.inner()) + weight(value.as_ref()));
        MAP_WEIGHT + entries.sum::<usize>()
    } else {
        let optional = value.downcast_ref::<CelOptional>();
        optional.and_then(CelOptional::inner).map_or(0, weight)
    };
    VALUE_WEIGHT + inside
}

/// By how much the result of one of [`MULTIPLYING`] can outweigh its target.
fn growth(name: &str, operands: &[CowVal]) -> usize {
    let text = |at: usize| {
        let operand = operands
            .get(at)
            .and_then(|it| it.downcast_ref::<CelString>());
        operand.map_or("", CelString::inner)
    };
    let matches = || text(0).matches(text(1)).count();
    let (count, each) = match name {
        "join" => {
            let list = operands.first().and_then(|it| it.downcast_ref::<CelList>());
            (list.map_or(0, |it| it.inner().len()), text(1).len())
        }
        "replace" => (matches(), text(2).len()),
        _ => (matches(), VALUE_WEIGHT),
    };
    count.saturating_mul(each)
}
