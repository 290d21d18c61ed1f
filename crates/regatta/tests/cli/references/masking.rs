//! What comes from a Secret stays masked through references.

use super::{DB, Shop, map, workload};
use crate::scene::{Ran, run};

fn secret(name: &str, value: &str) -> String {
    let map = map(name, value).replacen("ConfigMap", "Secret", 1);
    map.replace("\ndata", "\nstringData")
}

#[test]
fn values_from_a_secret_are_masked_through_a_chain_and_after_it_is_gone() {
    let upper = map(
        "a",
        "${{ string(base64.decode(objects.Secret['db-main'].data.value)).upperAscii() }}",
    );
    let url = secret("url", "pg://me:${{ objects.ConfigMap.a.data.value }}@db");
    let env = "env: [{name: A, value: '${{ objects.ConfigMap.a.data.value.substring(0, 3) }}'}]";
    let web = workload("Deployment", env);
    let shop = Shop::new(&[&secret("db-main", "qzx-first"), &upper, &url, &web]);
    let hides = |ran: Ran| {
        ["qzx", "QZX", "jvw", "JVW"]
            .into_iter()
            .fold(ran, Ran::never_says)
    };
    let shows_nothing = || {
        for line in ["plan", "plan -o json", "status", "status -o json", "render"] {
            hides(shop.regatta(line));
        }
    };
    shows_nothing();
    hides(shop.apply(""));
    assert_eq!(shop.0.web_container()["env"][0]["value"], "QZX");
    assert_eq!(
        shop.0.live("secret/url")["data"]["value"],
        "cGc6Ly9tZTpRWlgtRklSU1RAZGI="
    );

    shop.declare(&[&secret("db-main", "jvw-second"), &upper, &url, &web]);
    shows_nothing();
    hides(shop.apply("")).says("(hidden) → (known after apply)");

    shop.0.kubectl("set env deployment/web A=edited").succeeds();
    shows_nothing();
    shop.apply("");

    shop.declare(&[&map("a", "plain"), &workload("Deployment", "args: []")]);
    shows_nothing();
    hides(shop.apply(""));
    assert_eq!(shop.value("a"), "plain");
}

#[test]
fn a_token_is_waited_for_and_kept_out_of_the_servers_refusal() {
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}}";
    let token = "{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, \
                 metadata: {name: bot, annotations: {kubernetes.io/service-account.name: bot}}}";
    let read = "${{ string(base64.decode(objects.Secret.bot.data.token)) }}";
    let label = map(&format!("a, labels: {{token: '{read}'}}"), "a");
    let shop = Shop::new(&[account, token, &label]);
    let ran = shop.regatta("apply --yes --no-wait --timeout 60s").exits(1);
    ran.says("metadata.labels")
        .says("(hidden)")
        .never_says("eyJ");

    shop.declare(&[account, token, &secret("copy", read)]);
    shop.apply("");
    assert_eq!(
        shop.0.live("secret/copy")["data"]["value"],
        shop.0.live("secret/bot")["data"]["token"]
    );
}

#[test]
fn an_unset_secret_in_an_object_says_where_it_comes_from() {
    let shop = Shop::new(&[&secret("a", "${{ secrets.key }}")]);
    (shop.regatta("plan").exits(1))
        .says("app/app.yaml:5")
        .says("set the environment variable REFERENCES_KEY");
}

#[test]
fn a_secret_input_mixes_with_a_reference_and_stays_masked_through_a_rollback() {
    let mixed = map(
        "a",
        "${{ (secrets.key + objects.Service.db.kind).upperAscii() }}",
    );
    let shop = Shop::new(&[&mixed, DB]);
    let regatta = |line| {
        let ran = run(shop.0.bare(line).env("REFERENCES_KEY", "qzx-key"), "");
        ran.succeeds().never_says("qzx").never_says("QZX")
    };
    regatta("render");
    regatta("apply --yes --no-wait");
    shop.declare(&[&map("a", "plain"), DB]);
    regatta("apply --yes --no-wait");
    regatta("rollback --yes --no-wait");
    assert_eq!(shop.value("a"), "QZX-KEYSERVICE");

    shop.declare(&[&mixed, DB]);
    regatta("plan --exit-code");
    regatta("plan --exit-code --refresh");
}
