//! The steps `read` and `list`.

use serde_json::json;

use super::{Flow, config_map, labelled};

#[test]
fn a_missing_object_fails_unless_it_is_optional() {
    let flow = Flow::new();
    flow.fails(&["read: {FLAGS}"])
        .says("there is no ConfigMap flags")
        .says("optional: true");
    assert_eq!(
        flow.result("read: {FLAGS, optional: true}", "it == null"),
        "true"
    );

    flow.kubectl("create configmap flags --from-literal a=1")
        .succeeds();
    assert_eq!(flow.result("read: {FLAGS}", "it.data.a"), "1");
    assert_eq!(
        flow.result("read: {FLAGS}", "has(it.metadata.managedFields)"),
        "false"
    );
}

#[test]
fn optional_excuses_nothing_but_absence() {
    let flow = Flow::new();
    for (keys, message) in [
        ("kind: ConfigMop, name: a", "did you mean ConfigMap"),
        (
            "kind: ConfigMap, name: '${{ vars.blank }}'",
            "name` is missing",
        ),
        ("kind: ConfigMap, name: ../secrets", "cannot be a name"),
        (
            "kind: ConfigMap, name: a, namespace: '${{ vars.blank }}'",
            "cannot be a namespace",
        ),
        (
            "kind: Namespace, name: a, namespace: NS",
            "a Namespace is in no namespace",
        ),
    ] {
        let ran = flow.fails(&[&format!("read: {{apiVersion: v1, {keys}, optional: true}}")]);
        ran.says("regatta.yaml:11").says(message);
    }
}

#[test]
fn a_list_covers_every_namespace_unless_it_names_one() {
    let flow = Flow::new();
    flow.kubectl("create namespace NS-other").succeeds();
    for (name, tier, namespace) in [
        ("a", "web", "NS"),
        ("b", "db", "NS"),
        ("c", "web", "NS-other"),
    ] {
        let object = labelled(
            config_map(name, &json!({})),
            json!({"test": "NS", "tier": tier}),
        );
        flow.by_hand(&format!("-n {namespace}"), &object.to_string());
    }
    for (keys, names) in [
        ("labels: {test: NS}", "a b c"),
        ("labels: 'test=NS,tier in (web, edge)'", "a c"),
        ("namespace: NS", "a b"),
        ("namespace: NS, labels: {tier: none}", ""),
    ] {
        let step = format!("list: {{apiVersion: v1, kind: ConfigMap, {keys}}}");
        let listed = "it.filter(o, o.kind == 'ConfigMap').map(o, o.metadata.name).join(' ')";
        assert_eq!(flow.result(&step, listed), names, "{keys}");
    }
}

#[test]
fn a_list_has_all_of_its_pages() {
    let flow = Flow::new();
    for name in ["a", "b", "c"] {
        flow.kubectl(&format!("create configmap {name}")).succeeds();
    }
    let relay = flow.relay();
    relay.rule(|request| {
        request.target = request.target.replace("limit=2000", "limit=1");
        crate::relay::Fate::Pass
    });
    let step = "list: {apiVersion: v1, kind: ConfigMap, namespace: NS}";
    assert_eq!(flow.result(step, "size(it)"), "3");
    assert!(!relay.seen(|it| it.target.contains("continue=")).is_empty());
}

#[test]
fn the_values_of_a_secret_stay_masked_in_later_steps() {
    let flow = Flow::new();
    flow.kubectl("create secret generic db --from-literal a=open-sesame")
        .succeeds();
    for (step, value) in [
        (
            "read: {apiVersion: v1, kind: Secret, name: db}",
            "steps.s1.result.data.a",
        ),
        (
            "list: {apiVersion: v1, kind: Secret, namespace: NS}",
            "steps.s1.result[0].data.a",
        ),
    ] {
        let name = format!("x ${{{{ {value} }}}}");
        let invalid = format!(
            "target: there, apply: {}",
            labelled(config_map("a", &json!({})), json!({"a": name}))
        );
        let ran = flow.fails(&[step, &invalid]).says("(hidden)");
        ran.never_says("b3Blbi1zZXNhbWU").never_says("open-sesame");
    }
}
