//! What expressions give, and where their limits are.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn run(source: &str, x: &Value) -> Result<Value, ExpressionError> {
    Expression::compile(source, &["x"])?.evaluate(&[("x", x)])
}

#[test]
fn json_goes_in_and_comes_out() {
    let x = json!({"replicas": 2, "name": "Web", "ports": [80, 443]});
    assert_eq!(run("x.replicas + 1", &x), Ok(json!(3)));
    assert_eq!(run("x.name.lowerAscii()", &x), Ok(json!("web")));
    assert_eq!(run("x.ports.filter(p, p > 80)", &x), Ok(json!([443])));
    assert_eq!(run("x.?zone.orValue('a')", &x), Ok(json!("a")));
    assert_eq!(run("type(x.name) == string", &x), Ok(json!(true)));
    assert_eq!(run("x", &x), Ok(x));
}

#[test]
fn references_go_as_far_as_fields_are_spelled_out() {
    let source = "has(x.a) ? x.?b.orValue(x['c-d'].e) : x.f.map(it, x[it.g])";
    let references = Expression::compile(source, &["x"]).unwrap().references();
    let dotted: Vec<String> = references.iter().map(|names| names.join(".")).collect();
    assert_eq!(dotted, ["x.a", "x.b", "x.c-d.e", "x.f", "x"]);
}

#[test]
fn a_misspelt_variable_is_refused_before_evaluation() {
    let error = Expression::compile("stauts.ready", &["spec", "status"]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "unknown variable `stauts`; the variables are spec, status"
    );
}

#[test]
fn a_syntax_error_says_where() {
    let error = run("x.a ==\n  )", &json!({})).unwrap_err();
    assert!(
        matches!(
            error,
            ExpressionError::Syntax {
                line: 2,
                column: 3,
                ..
            }
        ),
        "{error}"
    );
}

#[test]
fn absent_data_is_told_apart_from_misuse() {
    let x = json!({"list": [], "password": "hunter2"});
    assert!(matches!(
        run("x.absent", &x),
        Err(ExpressionError::Missing(_))
    ));
    assert!(matches!(
        run("x.list[0]", &x),
        Err(ExpressionError::Missing(_))
    ));

    let misuse = run("x.password + 1", &x).unwrap_err();
    assert!(matches!(misuse, ExpressionError::Evaluation(_)));
    assert!(!misuse.to_string().contains("hunter2"), "{misuse}");
}

#[test]
fn nested_loops_run_out_of_iterations() {
    let x = json!((0..100).collect::<Vec<_>>());
    assert_eq!(
        run("x.all(a, x.all(b, x.all(c, true)))", &x),
        Err(ExpressionError::TooCostly)
    );
}

#[test]
fn values_that_multiply_are_refused_before_they_are_built() {
    let x = json!({"text": "a".repeat(4 << 20), "list": vec![""; 5000]});
    for source in [
        format!("[x.text]{}", ".map(a, a + a + a + a)".repeat(9)),
        format!("[x.text]{}", ".map(a, {1: a, 2: [a, a, a]})".repeat(9)),
        "x.list.map(a, x.text)".to_owned(),
        "x.list.map(a, x.text.trim()).size() > 0 || true".to_owned(),
        "x.text.replace('a', x.text)".to_owned(),
        "x.text.split('')".to_owned(),
        "x.list.join(x.text)".to_owned(),
        format!("[x.text]{}", ".map(a, '%s%s'.format([a, a]))".repeat(9)),
    ] {
        assert_eq!(
            run(&source, &x).err(),
            Some(ExpressionError::TooLarge),
            "{source}"
        );
    }
    let only_reads = "x.list.filter(a, x.text.startsWith(a)).size()";
    assert_eq!(
        run(
            only_reads,
            &json!({"text": "a".repeat(1 << 20), "list": vec![""; 500]})
        ),
        Ok(json!(500))
    );
}

#[test]
fn the_functions_that_are_metered_give_what_they_would_without() {
    let source = "base64.encode(bytes(x.split(',').join('-').replace('-', '+', 1)))";
    assert_eq!(run(source, &json!("a,b,c")), Ok(json!("YStiLWM=")));
    assert!(matches!(
        run("x.split(1)", &json!("a")),
        Err(ExpressionError::Evaluation(_))
    ));
}

#[test]
fn no_length_or_depth_overflows_the_stack() {
    for size in (1..40).chain([300, 580, 1360, 2040, 4090, 100_000]) {
        let sources = [
            format!("{}1{}", "(".repeat(size), ")".repeat(size)),
            format!("{}1{}", "[".repeat(size), "]".repeat(size)),
            format!("1{}", "+1".repeat(size)),
            format!("{}x", "!".repeat(size)),
            format!("x{}", ".a".repeat(size)),
            format!("x{}", "[0]".repeat(size)),
            format!("''{}", ".trim()".repeat(size)),
            format!("[1]{}", ".map(a, a)".repeat(size)),
            format!("{}1", "true ? 1 : ".repeat(size)),
        ];
        for source in sources {
            let _ = run(&source, &json!({}));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_source_panics(tokens in prop::collection::vec(prop::sample::select(vec![
        "x", ".a", ".?b", "[", "]", "(", ")", "{", "}", ":", ",", "?", "-", "!", "+", "/", "%",
        " in ", "==", "<", "0", "1u", "1.5", "9223372036854775807", "'é'", "'", "\\", "é", "\n",
        "b'\\xff'", "null", "has(", "int(", ".all(a,", ".size()", ".substring(", ".matches(",
    ]), 0..8)) {
        let _ = run(&tokens.concat(), &json!({"a": [1, "two"]}));
    }
}
