//! No answer of a server makes one of the driver's parsers panic or hang.

use regatta_core::object::Object;
use regatta_core::origin::Origin;
use regatta_core::path::Step;
use regatta_fuzz::mutate;
use serde_json::{Value, json};

use crate::api::Failure;
use crate::{field_set, refusal};

#[test]
fn a_path_among_managed_fields_reads_back_from_its_own_set() {
    let object = json!({"spec": {"ports": [{"port": 80}], "finalizers": ["a"]}});
    let valid = [
        r#"k:{"port":80,"protocol":"TCP"}"#,
        r#"v:"a""#,
        "f:name",
        ".",
    ];
    mutate(&valid, |key| {
        let set = json!({"f:spec": {"f:ports": {key: {"f:port": {}}}, "f:finalizers": {key: {}}}});
        for path in field_set::paths(&set) {
            // The set of a list's item has only the item itself, which is no field.
            if matches!(path.steps().last(), Some(Step::Field(_))) {
                let again = field_set::paths(&field_set::of(&path));
                assert_eq!(again, std::slice::from_ref(&path));
            }
            field_set::owns(&set, &path, &object);
        }
        field_set::key_names(&set["f:spec"]["f:ports"]);
        assert_eq!(field_set::subtract(&set, &set), Value::Null);
    });
}

#[test]
fn any_refusal_becomes_an_error() {
    let body = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}});
    let object = Object::new(body, Origin::named("a.yaml")).unwrap();
    let valid = [
        "failed to create typed patch object (a/b; /v1, Kind=Service): errors:\n  .spec.x: field not \
         declared in schema\n  .spec.ports[port=80].name: expected string, got &value",
        r#"strict decoding error: unknown field "spec.ports[0].x""#,
    ];
    mutate(&valid, |text| {
        for code in [400, 422, 500] {
            let causes = json!([{"reason": "FieldValueInvalid", "field": text, "message": text}]);
            let status = json!({"code": code, "message": text, "details": {"causes": causes}});
            let failure = Failure::Refused(serde_json::from_value(status).unwrap());
            assert!(!refusal::explain(&object, failure).problems().is_empty());
        }
    });
}
