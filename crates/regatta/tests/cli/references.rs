//! Objects that use fields of other objects, as `${{ objects.KIND.NAME }}`.

mod masking;
mod text;

use std::process::Stdio;

use serde_json::{Value, json};

use crate::relay::Relay;
use crate::scene::{Ran, Scene, run, until};

const UNKNOWN: &str = "(known after apply)";
const ADDRESS: &str = "${{ objects.Service.db.spec.clusterIP }}";
const LATE: &str = "${{ objects.Service.db.status.loadBalancer.ingress[0].ip }}";
const DB: &str =
    "{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{port: 5432}]}}";
const BALANCER: &str = "{apiVersion: v1, kind: Service, metadata: {name: db}, \
                        spec: {type: LoadBalancer, ports: [{port: 80}]}}";
const PROJECT: &str = "name: acme
targets: {one: {context: c1}}
vars: {which: db}
secrets: {key: {env: REFERENCES_KEY}}
apps:
  shop:
    path: ./app
    namespace: NS
    expressions: true
";

struct Shop(Scene);

impl Shop {
    fn new(objects: &[&str]) -> Self {
        let shop = Self(Scene::new());
        shop.0.write("regatta.yaml", PROJECT);
        shop.declare(objects);
        shop
    }

    fn declare(&self, objects: &[&str]) {
        self.0.source(&objects.join("\n---\n"));
    }

    fn regatta(&self, line: &str) -> Ran {
        run(&mut self.0.bare(line), "")
    }

    #[track_caller]
    fn apply(&self, flags: &str) -> Ran {
        let ran = self
            .regatta(&format!("apply --yes --no-wait {flags}"))
            .succeeds();
        self.has_nothing_to_do(flags);
        ran
    }

    #[track_caller]
    fn has_nothing_to_do(&self, flags: &str) {
        for depth in ["", "--refresh"] {
            self.regatta(&format!("plan --exit-code {depth} {flags}"))
                .succeeds();
        }
    }

    fn value(&self, map: &str) -> Value {
        self.0.live(&format!("configmap/{map}"))["data"]["value"].take()
    }

    fn address(&self) -> Value {
        self.0.live("service/db")["spec"]["clusterIP"].take()
    }

    /// Behind Regatta's back, and otherwise as it was.
    fn move_db(&self) {
        let (mut db, old) = (self.0.live("service/db"), self.address());
        let manager = db["metadata"]["managedFields"][0]["manager"].take();
        db["metadata"] = json!({"name": "db", "labels": db["metadata"]["labels"]});
        db["spec"] = json!({"ports": [{"port": 5432}]});
        while self.address() == old {
            self.0.kubectl("delete service db").succeeds();
            let flags = format!(
                "--server-side --field-manager {}",
                manager.as_str().unwrap()
            );
            self.0.by_hand(&flags, &db.to_string());
        }
    }

    fn balance(&self, ip: &str) {
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}});
        self.0
            .patch_as("cloud", "service/db --subresource status", &status);
    }
}

fn map(name: &str, value: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  value: {}",
        json!(value)
    )
}

fn workload(kind: &str, container: &str) -> String {
    let (version, spec, pod) = match kind {
        "Job" => ("batch/v1", "suspend: true", "restartPolicy: Never"),
        _ => (
            "apps/v1",
            "selector: {matchLabels: {a: b}}",
            "restartPolicy: Always",
        ),
    };
    format!(
        "apiVersion: {version}\nkind: {kind}\nmetadata: {{name: web}}\nspec:\n  {spec}\n  template:\n    \
         metadata: {{labels: {{a: b}}}}\n    spec:\n      {pod}\n      \
         containers: [{{name: web, image: web, {container}}}]"
    )
}

fn change(plan: &Ran, name: &str) -> Value {
    let changes = plan.json()["releases"][0]["changes"].take();
    let mut changes = changes.as_array().unwrap().iter();
    changes.find(|it| it["name"] == name).unwrap().clone()
}

#[test]
fn a_chain_is_written_in_order_with_the_address_that_the_server_assigns() {
    let url = "pg://${{ objects.ConfigMap.b.data.value }}/${{ target.name }}";
    let shop = Shop::new(&[&map("a", url), &map("b", ADDRESS), DB]);
    (shop.regatta("render --offline").succeeds())
        .says("pg://${{ objects.ConfigMap.b.data.value }}/one");
    (shop.regatta("plan").succeeds()).says("data.value:  + (known after apply)");
    let field = change(&shop.regatta("plan -o json"), "a")["fields"][0].take();
    assert_eq!(
        (&field["after"], &field["unknown"]),
        (&json!(UNKNOWN), &json!(true))
    );
    shop.regatta("apply --yes --dry-run").succeeds();
    assert!(!shop.0.has("service/db"));

    shop.apply("");
    assert_eq!(
        shop.value("a"),
        format!("pg://{}/one", shop.address().as_str().unwrap())
    );
    shop.regatta("status").succeeds().says("ready");
}

#[test]
fn each_target_has_its_own_value_under_one_version() {
    let shop = Shop::new(&[&map("a", "${{ objects.Service.db.metadata.uid }}"), DB]);
    shop.0.write(
        "regatta.yaml",
        &PROJECT.replace("c1}", "c1}, two: {context: c2}"),
    );
    shop.regatta("apply --yes").succeeds();
    shop.has_nothing_to_do("");
    for context in ["c1", "c2"] {
        let live = |what| {
            shop.0
                .kubectl(&format!("--context {context} get {what} -o json"))
                .json()
        };
        assert_eq!(
            live("configmap/a")["data"]["value"],
            live("service/db")["metadata"]["uid"]
        );
    }
}

#[test]
fn a_service_that_was_recreated_changes_its_reader_despite_the_seal() {
    let shop = Shop::new(&[&map("a", ADDRESS), DB]);
    shop.apply("");
    let old = shop.address();
    shop.move_db();

    let field = change(&shop.regatta("plan -o json"), "a")["fields"][0].take();
    assert_eq!((&field["before"], &field["after"]), (&old, &shop.address()));
    shop.regatta("status").says("drifted");
    shop.apply("");
    assert_eq!(shop.value("a"), shop.address());

    shop.0.kubectl("delete service db").succeeds();
    shop.regatta("plan").says("→ (known after apply)");
    shop.regatta("status").says("drifted").never_says(UNKNOWN);
    shop.apply("");
    assert_eq!(shop.value("a"), shop.address());
}

#[test]
fn a_plan_with_no_changes_reads_each_object_that_is_read_once() {
    let shop = Shop::new(&[&map("a", ADDRESS), &map("b", ADDRESS), DB]);
    shop.apply("");
    let relay = Relay::before(&shop.0);
    shop.regatta("plan --exit-code --kubeconfig relayed")
        .succeeds();
    relay.saw_none(|it| it.method != "GET" || it.target.contains("/configmaps/"));
    assert_eq!(relay.seen(|it| it.target.contains("/services/db")).len(), 1);
}

#[test]
fn a_value_that_needs_a_replacement_stops_the_run_until_a_plan_has_shown_it() {
    let fixed = |value| map("a", value) + "\nimmutable: true";
    let shop = Shop::new(&[&fixed("192.0.2.1"), BALANCER]);
    shop.apply("");
    shop.balance("192.0.2.1");
    shop.declare(&[&fixed(LATE), BALANCER]);
    shop.apply("");

    shop.declare(&[&fixed(LATE), &BALANCER.replace("80", "81")]);
    shop.regatta("plan --out plan.json").succeeds();
    shop.balance("192.0.2.2");
    (shop.regatta("apply plan.json --yes --no-wait").exits(1)).says("cannot be changed in place");
    assert_eq!(shop.value("a"), "192.0.2.1");
    shop.apply("--allow-replace ConfigMap/a");
    assert_eq!(shop.value("a"), "192.0.2.2");
}

#[test]
fn a_reader_is_not_written_if_its_value_turns_out_the_same() {
    let job = workload("Job", &format!("args: [a, '{ADDRESS}']"));
    let shop = Shop::new(&[&map("a", ADDRESS), &job, DB]);
    shop.apply("");
    let state = || {
        let job = shop.0.live("job/web")["metadata"]["uid"].take();
        (
            job,
            shop.0.live("configmap/a")["metadata"]["resourceVersion"].take(),
        )
    };
    let before = state();
    shop.declare(&[&map("a", ADDRESS), &job, &DB.replace("5432", "5433")]);
    shop.apply("").says("replace Job");
    assert_eq!(state(), before);
}

#[test]
fn a_job_runs_again_with_a_new_value() {
    let job = workload("Job", "args: ['${{ objects.ConfigMap.a.data.value }}']");
    let shop = Shop::new(&[&map("a", "1"), &job]);
    shop.apply("");
    shop.declare(&[&map("a", "2"), &job]);
    shop.apply("");
    let pod = &shop.0.live("job/web")["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["args"], json!(["2"]));
}

#[test]
fn a_rollback_evaluates_its_references_again() {
    let value = "${{ objects.Service[vars.which].spec.clusterIP + '/' + vars.which }}";
    let shop = Shop::new(&[&map("a", value), DB]);
    shop.apply("");
    shop.declare(&[&map("a", "plain"), DB]);
    shop.apply("");
    shop.move_db();

    shop.regatta("rollback --yes --no-wait").succeeds();
    assert_eq!(
        shop.value("a"),
        format!("{}/db", shop.address().as_str().unwrap())
    );
    shop.declare(&[&map("a", value), DB]);
    shop.has_nothing_to_do("");
}

#[test]
fn a_saved_plan_takes_any_unknown_value_and_only_the_known_one() {
    let shop = Shop::new(&[&map("a", ADDRESS), DB]);
    shop.regatta("plan --out first.json").succeeds();
    shop.regatta("apply first.json --yes --no-wait").succeeds();
    shop.has_nothing_to_do("");

    shop.declare(&[&map("a", ADDRESS), &map("b", ADDRESS), DB]);
    shop.regatta("plan --out second.json").succeeds();
    shop.move_db();
    (shop.regatta("apply second.json --yes --no-wait").exits(1))
        .says("a value that it takes from another object has changed since");
    assert!(!shop.0.has("configmap/b"));
}

#[test]
fn a_late_field_is_waited_for_up_to_the_timeout_and_a_saved_plan_resumes() {
    let shop = Shop::new(&[&map("a", "none")]);
    shop.apply("");
    shop.declare(&[&map("a", LATE), BALANCER]);
    shop.regatta("plan --out plan.json").succeeds();
    (shop
        .regatta("apply plan.json --yes --no-wait --timeout 1s")
        .exits(1))
    .says("app/app.yaml:5")
    .says("no value after 1s")
    .says("has no `status.loadBalancer.ingress`");
    assert_eq!(shop.value("a"), "none");
    shop.regatta("plan").says("yet; the apply waits");

    shop.balance("192.0.2.7");
    shop.regatta("apply plan.json --yes --no-wait").succeeds();
    assert_eq!(shop.value("a"), "192.0.2.7");
    shop.has_nothing_to_do("");
}

#[test]
fn a_required_field_gets_the_address_that_comes_during_the_run() {
    let endpoints = "apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata: {name: out}\n\
        addressType: IPv4\nendpoints: [{addresses: ['${{ objects.Service.db.status.loadBalancer.ingress[0].ip }}']}]";
    let shop = Shop::new(&[endpoints, BALANCER]);
    let mut apply = shop.0.bare("apply --yes --no-wait");
    let apply = apply
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    until("the Service exists", || shop.0.has("service/db"));
    shop.balance("192.0.2.8");

    let ended = apply.wait_with_output().unwrap();
    assert!(
        ended.status.success(),
        "{}",
        String::from_utf8_lossy(&ended.stderr)
    );
    assert_eq!(
        shop.0.live("endpointslice/out")["endpoints"][0]["addresses"][0],
        "192.0.2.8"
    );
    shop.has_nothing_to_do("");
}

#[test]
fn the_rest_of_an_object_is_validated_while_a_value_is_unknown() {
    let late = "ports: [{containerPort: '${{ objects.Service.db.status.loadBalancer.ingress[0].ports[0].port }}'}]";
    let shop = Shop::new(&[&workload("Deployment", late), BALANCER]);
    shop.regatta("plan").succeeds().says(UNKNOWN);
    for (mistake, complaint) in [
        ("imagePullPolicy: Often", "Often"),
        ("imag: a", "unknown field"),
    ] {
        shop.declare(&[
            &workload("Deployment", &format!("{late}, {mistake}")),
            BALANCER,
        ]);
        shop.regatta("plan")
            .exits(1)
            .says(complaint)
            .never_says("containerPort");
    }
}

#[test]
fn mistakes_have_their_line_and_nothing_is_written() {
    let shop = Shop::new(&[]);
    let back = map("b", "${{ objects.ConfigMap.a.data.value }}");
    for (expression, complaint) in [
        (
            "objects.ConfigMap.b.data.value",
            "ConfigMap NS/a → ConfigMap NS/b → ConfigMap NS/a",
        ),
        ("objects.Service.bd.spec", "the release has no Service bd"),
        (
            "objects.Service.db.spec.clusterIp",
            "has no `spec.clusterIp`",
        ),
        (
            "objects.Service.db.spec.clusterIP + 1",
            "this expression has no value",
        ),
        ("objects.Service.db.", "this expression is not valid"),
        (
            "size(objects.Service)",
            "does not say which object it reads",
        ),
        (
            "objects.Service.db.kind + vars.nothing",
            "`vars.nothing` is not set",
        ),
        (
            "base64.decode(objects.Service.db.spec.sessionAffinity)",
            "put string() around it",
        ),
    ] {
        shop.declare(&[&map("a", &format!("${{{{ {expression} }}}}")), &back, DB]);
        let ran = shop.regatta("apply --yes --no-wait").exits(1);
        let complaint = complaint.replace("NS", &shop.0.namespace);
        assert_eq!(ran.all().matches(&complaint).count(), 1, "{}", ran.all());
        ran.says("app/app.yaml:5");
    }
    shop.declare(&[&map(&format!("'{ADDRESS}'"), "a"), DB]);
    (shop.regatta("apply --yes").exits(1))
        .says("app/app.yaml:3")
        .says("`metadata.name` cannot come from another object");
    assert!(!shop.0.has("service/db"));
}

#[test]
fn namesakes_are_told_apart_by_their_namespace() {
    let other = [
        "{apiVersion: v1, kind: Namespace, metadata: {name: NS-2}}",
        &map("a, namespace: NS-2", "there"),
    ];
    let with = |name: &str| {
        let reader = map(
            "b",
            &format!("${{{{ objects.ConfigMap['{name}'].data.value }}}}"),
        );
        [other[0], other[1], &map("a", "here"), &reader].join("\n---\n")
    };
    let shop = Shop::new(&[&with("a")]);
    shop.regatta("plan")
        .exits(1)
        .says("more than one ConfigMap a");
    shop.declare(&[&with("NS-2/a")]);
    shop.apply("");
    assert_eq!(shop.value("b"), "there");
}

#[test]
fn a_config_map_can_read_the_workload_that_uses_it() {
    let web = workload("Deployment", "envFrom: [{configMapRef: {name: a}}]");
    let shop = Shop::new(&[
        &map("a", "${{ objects.Deployment.web.metadata.uid }}"),
        &web,
    ]);
    shop.apply("");
    assert_eq!(
        shop.value("a"),
        shop.0.live("deployment/web")["metadata"]["uid"]
    );
}
