//! No input makes a parser panic or hang, and what has a printer reads back as itself.

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use regatta_core::digest::Digest;
use regatta_core::expression::Expression;
use regatta_core::ignore::Ignore;
use regatta_core::mask::{Mask, Secret};
use regatta_core::object::Handle;
use regatta_core::path::FieldPath;
use regatta_core::record::Record;
use regatta_core::reference::Read;
use regatta_core::schedule::{Schedule, Window};
use regatta_core::selector::Selector;
use regatta_core::span::Span;
use regatta_core::target::Labels;
use regatta_core::wave::Amount;
use regatta_fuzz::mutate;
use serde_json::{Value, json};

const PATHS: [&str; 5] = [
    "spec.template.spec.containers[name=web].ports[0]",
    r#"metadata.annotations["example.com/stamp"]"#,
    "spec.ports[port=80,protocol=\"TCP\"].nodePort",
    "/spec/a~1b/0/*",
    "items[*]['a.b'].*",
];

fn reads_back<T>(valid: &[&str])
where
    T: FromStr<Err = String> + Display + Debug + PartialEq,
{
    for text in valid {
        text.parse::<T>().unwrap();
    }
    mutate(valid, |text| {
        if let Ok(read) = text.parse::<T>() {
            assert_eq!(read.to_string().parse(), Ok(read));
        }
    });
}

fn workload() -> Value {
    let web = json!({"name": "web", "ports": [{"containerPort": 80}]});
    json!({
        "metadata": {"annotations": {"example.com/stamp": "1"}},
        "spec": {"ports": [{"port": 80}], "template": {"spec": {"containers": [web]}}},
        "items": [{"a.b": {"c": 1}}, null, 2],
    })
}

#[test]
fn field_paths_read_back() {
    reads_back::<FieldPath>(&PATHS);
}

#[test]
fn any_key_can_be_named_by_the_path_that_is_printed_for_it() {
    mutate(&["example.com/stamp", "a[0]", "*", "1"], |key| {
        let object = json!({key: [{"name": key}]});
        for path in "*.*".parse::<FieldPath>().unwrap().matches(&object) {
            assert_eq!(path.to_string().parse(), Ok(path));
        }
    });
}

#[test]
fn what_a_field_path_matches_is_there_and_can_be_edited() {
    mutate(&PATHS, |text| {
        let (path, mut object) = (text.parse::<FieldPath>().unwrap_or_default(), workload());
        for found in path.matches(&object) {
            assert!(found.get(&object).is_some());
        }
        assert!(path.written_in(&object).get(&object).is_some());
        path.set(&mut object, 1.into());
        path.remove(&mut object);
    });
}

#[test]
fn rules_to_ignore_read_back() {
    reads_back::<Ignore>(&[
        "Deployment/shop/web:spec.containers[name=web].image",
        r#"*:metadata.annotations["example.com/stamp"]"#,
        "Service:/spec/ports/0/nodePort",
    ]);
}

#[test]
fn names_of_objects_read_back() {
    reads_back::<Handle>(&["StatefulSet/db", "Secret/shop/db"]);
}

#[test]
fn durations_read_back() {
    reads_back::<Span>(&["90s", "1h30m", "1.5h", "250ms", "PT5M", "8760h"]);
}

#[test]
fn digests_read_back() {
    mutate(&["0123456789abcdef01234567"], |text| {
        if let Ok(digest) = serde_json::from_value::<Digest>(text.into()) {
            assert_eq!(serde_json::from_value(json!(digest)).ok(), Some(digest));
        }
    });
}

#[test]
fn a_share_is_never_more_than_the_whole() {
    mutate(&["25%", "100 %", "3"], |text| {
        if let Ok(share @ Amount::Percent(_)) = text.parse() {
            assert!(share.of(1000) <= 1000);
        }
    });
}

#[test]
fn selectors_that_are_joined_match_what_both_match() {
    let labels: Labels = [("env", "prod"), ("region", "eu")]
        .map(|(key, value)| (key.into(), value.into()))
        .into();
    let valid = [
        "env=prod,tier!=edge",
        "region in (eu, us), !gpu",
        "env notin (a),env==b",
    ];
    mutate(&valid, |text| {
        let Ok(selector) = text.parse::<Selector>() else {
            return;
        };
        let with = |other: &str| format!("{text},{other}").parse::<Selector>().unwrap();
        assert_eq!(
            with("env").matches_labels(&labels),
            selector.matches_labels(&labels)
        );
        assert!(!with("!env").matches_labels(&labels));
    });
}

#[test]
fn a_schedule_is_open_at_the_time_that_it_names() {
    // The night in which Berlin skips an hour.
    let now: Timestamp = "2027-03-28T00:30:00Z".parse().unwrap();
    let valid = [
        "0 0 2 * * MON-FRI",
        "*/15 2 1,L 3 *",
        "0 0 29 2 *",
        "0 9 * * 5#3",
        "@daily",
    ];
    mutate(&valid, |cron| {
        let Ok(window) = Window::new(cron, Duration::from_mins(10), Some("Europe/Berlin")) else {
            return;
        };
        let schedule = Schedule(vec![window]);
        if let Some(opening) = schedule.closed(now).and_then(|closed| closed.until) {
            assert!(opening > now);
            assert_eq!(schedule.closed(opening), None);
        }
    });
}

#[test]
fn an_expression_refers_only_to_what_is_on_offer() {
    let valid = [
        "x.spec.ports.filter(p, p.port > 79).map(p, string(p.port + 1)).join(',')",
        "has(x.a) ? x.?b.orValue('é').split('') : {'k': [x['spec'], 1u, 2.5 / 0.0]}",
        "objects.Service['shop/db'].spec.ports[0].port % 7 - -9223372036854775807 * 1",
        "base64.encode(bytes('a%sé'.format(['b']).replace('a', 'c', 1).substring(1, 2)))",
        "string(timestamp('2027-01-01T00:00:00Z') + duration('1h')).matches('^2.*').size()",
        "'aéb'.charAt(1) + string('aéb'.indexOf('b', 1)) + string('aéb'.lastIndexOf('a', 2))",
    ];
    let object = workload();
    let objects = json!({"Service": {"shop/db": object}});
    let variables = [("x", &object), ("objects", &objects)];
    mutate(&valid, |source| {
        let Ok(expression) = Expression::compile(source, &["x", "objects"]) else {
            return;
        };
        drop(expression.evaluate(&variables));
        for names in expression.references_given(&variables) {
            assert!(["x", "objects"].contains(&&*names[0]));
            assert_eq!(Read::new(&names).is_ok(), names.len() >= 3);
        }
    });
}

#[test]
fn a_secret_is_hidden_in_any_text_around_it() {
    const SECRET: &str = "sésame-ouvre-toi";
    let mut mask = Mask::default();
    mask.extend(&["sésame", SECRET, "toi-même"].map(Secret::new));
    mutate(
        &["pg://me:sésame-ouvre-toi@db\nsésame-ouvre-toi-même"],
        |text| {
            assert!(!mask.text(text).contains(SECRET));
            assert!(!mask.last_lines(text).join("\n").contains(SECRET));
        },
    );
}

#[test]
fn a_record_that_opens_can_be_stored_again() {
    let valid = r#"{"format":1,"app":"shop","placedByHand":true,"lock":null,"revisions":[{"number":1,
        "version":"0123456789abcdef01234567","purpose":"rollback","to":1,"outcome":"healthy","by":"me",
        "started":"2027-01-01T00:00:00Z","finished":null,"message":"",
        "counts":{"create":1,"update":0,"replace":0,"delete":0,"unchanged":0}}],"inventory":[]}"#;
    Record::from_json(valid.as_bytes()).unwrap();
    mutate(&[valid], |json| {
        if let Ok(record) = Record::from_json(json.as_bytes()) {
            let stored = serde_json::to_vec(&record).unwrap();
            assert_eq!(Record::from_json(&stored).ok(), Some(record));
        }
    });
}
