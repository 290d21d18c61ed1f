//! References outlast charts and patches, and no other text becomes one on the way.

use serde_json::json;

use super::{ADDRESS, DB, PROJECT, Shop, map, workload};
use crate::scene::Scene;

#[test]
fn references_pass_through_patches_and_can_be_in_them() {
    let web = workload("Deployment", &format!("args: [a, '{ADDRESS}']"));
    let shop = Shop::new(&[&web, &map("a", ADDRESS), &map("b", "none"), DB]);
    let patches = format!(
        "    patches:
      - {{target: {{name: web}}, patch: [{{op: remove, path: /spec/template/spec/containers/0/args/0}}]}}
      - {{target: {{name: a}}, patch: {{data: {{value: '${ADDRESS}'}}}}}}
      - {{target: {{name: b}}, patch: {{data: {{value: '{ADDRESS}'}}}}}}"
    );
    shop.0.write("regatta.yaml", &[PROJECT, &patches].concat());
    shop.apply("");
    assert_eq!(shop.0.web_container()["args"], json!([shop.address()]));
    assert_eq!(
        (shop.value("a"), shop.value("b")),
        (ADDRESS.into(), shop.address())
    );
}

#[test]
fn text_that_only_looks_like_a_reference_stays_text() {
    let copy = map("copy", "${{ objects.ConfigMap.escaped.data.value }}");
    let escaped = map("escaped", &format!("${ADDRESS}"));
    let shop = Shop::new(&[&escaped, &map("var", "${{ vars.which }}"), &copy, DB]);
    let tight = ADDRESS.replace(' ', "");
    shop.apply(&format!("--var which={tight}"));
    assert_eq!(
        ["escaped", "copy", "var"].map(|it| shop.value(it)),
        [ADDRESS, ADDRESS, &tight]
    );

    shop.0
        .write("regatta.yaml", &PROJECT.replace("true", "false"));
    shop.declare(&[&map("escaped", ADDRESS), &copy, &map("var", ADDRESS), DB]);
    shop.apply("");
    assert_eq!(shop.value("var"), ADDRESS);
}

#[test]
fn a_chart_can_write_a_reference_and_its_values_cannot() {
    let shop = Shop(Scene::new());
    shop.0.write(
        "regatta.yaml",
        &[PROJECT, "    values: {given: '${{ vars.which }}'}"].concat(),
    );
    shop.0.write(
        "app/Chart.yaml",
        "{apiVersion: v2, name: shop, version: 1.0.0}",
    );
    let own = map("own", &format!("{{{{ `{ADDRESS}` }}}}"));
    let objects = [&own, &map("given", "at {{ .Values.given }}"), DB];
    shop.0
        .write("app/templates/all.yaml", &objects.join("\n---\n"));

    let tight = ADDRESS.replace(' ', "");
    shop.apply(&format!("--var which={tight}"));
    assert_eq!(
        (shop.value("own"), shop.value("given")),
        (shop.address(), format!("at {tight}").into())
    );
}
