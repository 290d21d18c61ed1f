use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::expression::Expression;
use crate::mask::Mask;

fn object(kind: &str, name: &str, mut body: Value, source: Option<&str>) -> Arc<Object> {
    (body["apiVersion"], body["kind"]) = ("v1".into(), kind.into());
    let (namespace, name) = name.split_once('/').unwrap_or(("shop", name));
    body["metadata"] = json!({"name": name, "namespace": namespace});
    let formula = |source: &str| {
        let reads = Expression::compile(source, &[OBJECTS])
            .unwrap()
            .references();
        body["data"]["value"] = source.into();
        Formula {
            at: Spot::of(&FieldPath::of(&["data", "value"]), &body),
            pieces: vec![Piece::Hole(Hole {
                source: source.to_owned(),
                reads: reads.iter().map(|it| Read::new(it).unwrap()).collect(),
                given: Map::new(),
                is_secret: false,
            })],
            place: None,
        }
    };
    let formulas = source.map(formula).into_iter().collect();
    Arc::new(Object::with_formulas(body, formulas, Origin::named("a.yaml")).unwrap())
}

fn reader(name: &str, source: &str) -> Arc<Object> {
    object("ConfigMap", name, json!({}), Some(source))
}

fn evaluated(source: &str, referent: &Referent) -> Result<Evaluation> {
    let declared = reader("app", source);
    let reads = declared.formulas()[0].reads();
    let referents: Vec<_> = reads.map(|read| (read, referent)).collect();
    let mut evaluation = Evaluation::new(Arc::clone(&declared), Vec::new());
    evaluation.advance(&referents, &Mask::default(), &mut Mask::default())?;
    Ok(evaluation)
}

fn service(live: Value, sight: Sight) -> Referent {
    Referent::new(object("Service", "db", json!({}), None), live, sight)
}

#[test]
fn objects_are_evaluated_after_those_that_they_read() {
    let objects = [
        reader("c", "objects.ConfigMap.b.data.value"),
        reader("b", "objects.Service.db.spec.clusterIP"),
        object("Service", "db", json!({}), None),
    ];
    assert_eq!(Links::new(&objects).unwrap().rounds(3), [[2], [1], [0]]);
}

#[test]
fn a_value_is_known_only_from_an_object_that_stays() {
    let (source, live) = (
        "objects.Service.db.spec.clusterIP",
        json!({"spec": {"clusterIP": "a"}}),
    );
    let shown = |sight| {
        let evaluation = evaluated(source, &service(live.clone(), sight)).unwrap();
        evaluation.object().unwrap().with_unknowns_marked().body()["data"]["value"].clone()
    };
    assert_eq!(shown(Sight::Live), "a");
    assert_eq!(shown(Sight::Tried), UNKNOWN);
}

#[test]
fn a_missing_status_is_awaited_and_a_missing_spec_is_a_mistake() {
    let db = service(
        json!({"spec": {"clusterIP": "a"}, "status": {}}),
        Sight::Live,
    );
    let waiting = evaluated("objects.Service.db.status.loadBalancer", &db).unwrap();
    assert_eq!(
        (waiting.is_complete(), waiting.awaited().count()),
        (false, 1)
    );

    let error = evaluated("objects.Service.db.spec.clusterIp", &db)
        .err()
        .unwrap();
    assert!(
        error
            .to_string()
            .ends_with("Service shop/db has no `spec.clusterIp`")
    );
}

#[test]
fn the_status_of_an_older_generation_is_not_used() {
    let live = json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 1, "a": 1}});
    let evaluation = evaluated("objects.Service.db.status.a", &service(live, Sight::Live));
    assert!(!evaluation.unwrap().is_complete());
}

#[test]
fn what_is_computed_from_a_secret_is_hidden_however_short_and_its_metadata_is_not() {
    let live = json!({"metadata": {"uid": "u"}, "data": {"pin": "Nw=="}});
    let secret = Referent::new(object("Secret", "db", json!({}), None), live, Sight::Live);
    let is_hidden = |source| {
        let object = evaluated(source, &secret).unwrap().object().unwrap();
        object.hides(&FieldPath::of(&["data", "value"]))
    };
    assert!(is_hidden(
        "int(string(base64.decode(objects.Secret.db.data.pin))) + 1"
    ));
    assert!(is_hidden("objects.Secret.db"));
    assert!(!is_hidden("objects.Secret.db.metadata.uid"));
}

#[test]
fn a_spot_follows_a_named_item_and_takes_any_other_for_itself() {
    let body = json!({"env": [{"name": "A", "value": 1}], "args": ["a", "b"]});
    let path = |text: &str| text.parse::<FieldPath>().unwrap();
    let (env, argument) = (
        Spot::of(&path("env[0].value"), &body),
        Spot::of(&path("args[1]"), &body),
    );

    assert!(env.may_overlap(&path("env[name=A].value")) && env.may_overlap(&path("env")));
    assert!(!env.may_overlap(&path("env[name=B].value")));
    assert!(argument.may_overlap(&path("args[0]")) && !argument.overlaps(&path("args[0]")));
}
