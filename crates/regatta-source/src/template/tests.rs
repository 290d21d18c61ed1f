use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::yaml;

fn variables() -> Map<String, Value> {
    let variables = json!({
        "target": {"name": "eu-1", "labels": {"env": "prod"}},
        "vars": {"replicas": "3"},
        "secrets": {"db": "hunter22"},
        "values": {"db": {"host": "db.internal", "password": "hunter22"}},
    });
    serde_json::from_value(variables).unwrap()
}

fn filled(mut value: Value) -> Result<Value> {
    fill(&mut value, &variables(), &Origin::named("a.yaml")).map(|_| value)
}

fn compiled(value: &Value) -> Template {
    let known = ["secrets", "target", "values", "vars"];
    Template::compile(value, &known, &Origin::named("a.yaml")).unwrap()
}

fn secrets_of(text: &str) -> Vec<String> {
    let mut secrets = vec![Secret::new("hunter22")];
    let template = compiled(&text.into());
    template.evaluate(&variables(), &mut secrets).unwrap();
    secrets[1..].iter().map(|it| it.expose().into()).collect()
}

#[test]
fn a_whole_expression_keeps_its_type_and_a_part_becomes_text() {
    let template = json!({
        "count": "${{ int(vars.replicas) + 1 }}",
        "labels": ["${{target.labels}}"],
        "${{ target.name }}.url": "é ${{ 1 + 1 }}${{ true }} ${{ target.labels.env }}",
        "other": "{{ .Values.x }} ${HOME} }}",
    });
    let expected = json!({
        "count": 4,
        "labels": [{"env": "prod"}],
        "eu-1.url": "é 2true prod",
        "other": "{{ .Values.x }} ${HOME} }}",
    });
    assert_eq!(filled(template), Ok(expected));
}

#[test]
fn braces_in_strings_and_maps_do_not_end_an_expression() {
    for (text, expected) in [
        ("${{ '}}' }}", json!("}}")),
        (r#"${{ "a\"}}" }}!"#, json!("a\"}}!")),
        (r"${{ r'\' }}", json!("\\")),
        ("${{ '''it's }}''' }}", json!("it's }}")),
        ("${{ '' }}", json!("")),
        ("${{ {'a': {'b': 1}}}}", json!({"a": {"b": 1}})),
    ] {
        assert_eq!(filled(text.into()), Ok(expected), "{text}");
    }
}

#[test]
fn a_second_dollar_escapes_and_a_result_is_not_searched_again() {
    let text = "$${{ github.sha }} ${{ '${{ secrets.db }}' }}";
    let expected = "${{ github.sha }} ${{ secrets.db }}";
    assert_eq!(filled(text.into()), Ok(expected.into()));
}

#[test]
fn every_error_has_its_line() {
    let errors = |text: &str| {
        let read = yaml::read("a.yaml", text.as_bytes(), &mut Vec::new());
        let mut document = read.unwrap().remove(0);
        fill(&mut document.value, &variables(), &document.origin)
            .err()
            .unwrap()
    };
    let unparsed = errors("a: 1\nb:\n  - ${{ vars.a\n  - ${{ trget }}").to_string();
    assert!(unparsed.starts_with("a.yaml:3: this `${{` has no `}}`\na.yaml:4: "));
    assert!(unparsed.contains("unknown variable `trget`"), "{unparsed}");

    let failed = errors(
        "a: ${{ target.labels.zone }}\nb: in ${{ target.labels }}\neu-1: 1\n${{ target.name }}: 2",
    );
    assert_eq!(
        failed.to_string(),
        "a.yaml:1: `target.labels.zone` is not set\n\
         a.yaml:2: this is a map, where text is needed\n\
         a.yaml:4: the key `eu-1` is there already"
    );
    assert!(!failed.is(Category::Unset));
}

#[test]
fn only_the_expression_with_a_dash_in_a_name_is_told_to_use_brackets() {
    let template = json!(["${{ trget }}", "${{ size(target.labels.rack-id.a) }}"]);
    let error = filled(template).unwrap_err();
    let hints: Vec<_> = error
        .problems()
        .iter()
        .map(|it| it.hint.as_deref())
        .collect();
    let expected = [
        "to keep `${{` as text, write `$${{`",
        "a dash is a minus here; write target.labels['rack-id']",
    ];
    assert_eq!(hints, expected.map(Some));
}

#[test]
fn an_unset_variable_fails_only_where_it_is_needed() {
    let error = filled("${{ vars.tag }}".into()).unwrap_err();
    assert!(error.is(Category::Unset));
    let hint = error.problems()[0].hint.as_deref().unwrap();
    assert!(hint.starts_with("pass --var tag=VALUE"), "{hint}");

    let guarded = json!([
        "${{ vars.?tag.orValue('a') }}",
        "${{ has(vars.tag) ? vars.tag : 'b' }}"
    ]);
    assert_eq!(filled(guarded), Ok(json!(["a", "b"])));
}

#[test]
fn no_error_shows_a_secret() {
    for value in [
        json!("${{ int(secrets.db) }}"),
        json!("${{ target.labels[secrets.db] }}"),
        json!("${{ ''.matches('(' + values.db.password) }}"),
        json!("${{ {secrets.db: 1, values.db.password: 2} }}"),
        json!("${{ secrets.db.upperAscii() }}"),
        json!({"${{ secrets.db }}": 1}),
    ] {
        let error = format!("{:?}", filled(value).unwrap_err());
        assert!(!error.to_lowercase().contains("hunter"), "{error}");
    }
}

#[test]
fn what_is_computed_from_a_secret_is_secret() {
    assert_eq!(secrets_of("${{ secrets.db.upperAscii() }}"), ["HUNTER22"]);
    assert_eq!(
        secrets_of("${{ values.db.password.substring(1) }}"),
        ["unter22"]
    );
    assert_eq!(
        secrets_of("pg://${{ secrets.db }}@db"),
        ["pg://hunter22@db"]
    );
    assert!(secrets_of("${{ values.db }}").is_empty());
    assert!(secrets_of("${{ values.db.host + '.' }}").is_empty());
}

#[test]
fn it_tells_what_it_refers_to() {
    let template = compiled(&json!({"${{ vars.a }}": ["${{ secrets['b'] }}${{ size(target) }}"]}));
    let references = template.references().iter();
    let dotted: Vec<String> = references.map(|it| it.names.join(".")).collect();
    assert_eq!(dotted, ["vars.a", "secrets.b", "target"]);
}

#[test]
fn any_mutation_is_filled_in_or_refused_and_survives_being_escaped() {
    let valid = [
        "a ${{ target.labels.env }}-${{ {'k': {'l': r'\\'}}.k.l + \"}}\" + '''é''' }} $${{ b }}",
        "${{ objects.Service[target.name].spec.ports[0].port }}:${{ secrets['db'] }}",
    ];
    regatta_fuzz::mutate(&valid, |text| {
        let error = filled(text.into()).err().map(|error| error.to_string());
        assert!(!error.unwrap_or_default().contains("hunter22"));
        assert_eq!(filled(text.replace("${{", "$${{").into()), Ok(text.into()));
    });
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_survives_being_escaped_and_none_panics(parts in prop::collection::vec(
        prop::sample::select(vec!["${{", "}}", "$", "{", "}", "'", "'''", "\"", "\\", "r", "é", "1"]),
        0..10,
    )) {
        let text = parts.concat();
        drop(filled(text.as_str().into()));
        prop_assert_eq!(filled(text.replace("${{", "$${{").into()), Ok(text.into()));
    }
}
