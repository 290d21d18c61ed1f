//! Small manifests. Arguments are the insides of YAML flow maps, and results can be concatenated.

pub fn object(api_version: &str, kind: &str, metadata: &str, rest: &str) -> String {
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{{metadata}}}\n{rest}\n")
}

pub fn config_map(name: &str, data: &str) -> String {
    let rest = format!("data: {{{data}}}");
    object("v1", "ConfigMap", &format!("name: {name}"), &rest)
}

pub fn secret(name: &str, string_data: &str) -> String {
    let rest = format!("stringData: {{{string_data}}}");
    object("v1", "Secret", &format!("name: {name}"), &rest)
}

pub fn service(name: &str, spec: &str) -> String {
    let rest = format!("spec: {{{spec}}}");
    object("v1", "Service", &format!("name: {name}"), &rest)
}

pub fn claim(name: &str) -> String {
    let rest = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    object(
        "v1",
        "PersistentVolumeClaim",
        &format!("name: {name}"),
        rest,
    )
}

/// The Deployment `web`, with more fields for its spec and for its one container.
pub fn web(spec: &str, container: &str) -> String {
    let pod = format!("containers: [{{name: web, image: 'lab/web:1', {container}}}]");
    web_with_pod(spec, &pod)
}

pub fn web_with_pod(spec: &str, pod: &str) -> String {
    let template = format!("{{metadata: {{labels: {{app: web}}}}, spec: {{{pod}}}}}");
    let rest =
        format!("spec: {{selector: {{matchLabels: {{app: web}}}}, template: {template}, {spec}}}");
    object("apps/v1", "Deployment", "name: web", &rest)
}

/// The Job `migrate`.
pub fn job(spec: &str, image: &str) -> String {
    let pod = format!("{{restartPolicy: Never, containers: [{{name: run, image: '{image}'}}]}}");
    let rest = format!("spec: {{template: {{spec: {pod}}}, {spec}}}");
    object("batch/v1", "Job", "name: migrate", &rest)
}

/// Defines the kind of [`boat`], in a group that no other test has.
pub const BOATS: &str = "---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: boats.NS.example.com}
spec:
  group: NS.example.com
  scope: Namespaced
  names: {kind: Boat, plural: boats}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          status: {type: object, x-kubernetes-preserve-unknown-fields: true}
          spec:
            type: object
            properties:
              masts: {type: integer, maximum: 5}
              hull: {type: string, default: wood}
";

pub fn boat(name: &str, spec: &str) -> String {
    let rest = format!("spec: {{{spec}}}");
    object("NS.example.com/v1", "Boat", &format!("name: {name}"), &rest)
}
