//! Generates the benchmark's application: any number of services, the same for the same seed.

use std::iter;

use fastrand::Rng;

use crate::lab::images;

/// Each service is a `ConfigMap`, a Secret, a Service and a Deployment, all of one name.
pub const OBJECTS_PER_SERVICE: usize = 4;

#[derive(Clone)]
pub struct Workload {
    pub services: Vec<Service>,
}

#[derive(Clone)]
pub struct Service {
    pub name: String,
    pub image: &'static str,
    settings: Vec<u128>,
    password: u128,
    replicas: u8,
    cpu: &'static str,
    memory: &'static str,
}

impl Workload {
    pub fn new(services: usize, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let services = (0..services).map(|index| Service::new(index, &mut random));
        Self {
            services: services.collect(),
        }
    }

    /// The next version, in which one object in a hundred differs, and at least one.
    pub fn with_new_images(&self) -> Self {
        let mut next = self.clone();
        for service in next.services.iter_mut().step_by(100 / OBJECTS_PER_SERVICE) {
            service.image = images::WEB_2;
        }
        next
    }

    pub fn manifests(&self, namespace: &str) -> String {
        self.services
            .iter()
            .map(|it| it.manifests(namespace))
            .collect()
    }
}

impl Service {
    fn new(index: usize, random: &mut Rng) -> Self {
        let settings = random.usize(3..=20);
        Self {
            name: format!("svc-{index}"),
            image: images::WEB_1,
            settings: iter::repeat_with(|| random.u128(..1 << 96))
                .take(settings)
                .collect(),
            password: random.u128(..),
            replicas: random.u8(1..=3),
            // The server rewrites most of these, so a tool that compares text sees false changes.
            cpu: ["0.01", "5m", r#""0.002""#][random.usize(..3)],
            memory: ["8Mi", "0.0078125Gi"][random.usize(..2)],
        }
    }

    fn manifests(&self, namespace: &str) -> String {
        let Self {
            name,
            image,
            password,
            replicas,
            cpu,
            memory,
            ..
        } = self;
        let metadata = format!(
            "metadata:\n  name: {name}\n  namespace: {namespace}\n  labels: {{app: {name}}}"
        );
        let settings = self.settings.iter().enumerate();
        let settings: Vec<_> = settings
            .map(|(index, value)| format!("  KEY_{index}: \"{value:024x}\""))
            .collect();
        let settings = settings.join("\n");
        format!(
            r#"---
apiVersion: v1
kind: ConfigMap
{metadata}
data:
{settings}
---
apiVersion: v1
kind: Secret
{metadata}
stringData: {{password: "{password:032x}"}}
---
apiVersion: v1
kind: Service
{metadata}
spec:
  selector: {{app: {name}}}
  ports: [{{name: http, port: 80, targetPort: 8080}}]
---
apiVersion: apps/v1
kind: Deployment
{metadata}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata:
      labels: {{app: {name}}}
    spec:
      containers:
      - name: web
        image: {image}
        ports: [{{containerPort: 8080}}]
        envFrom: [{{configMapRef: {{name: {name}}}}}, {{secretRef: {{name: {name}}}}}]
        resources:
          requests: {{cpu: {cpu}, memory: {memory}}}
        readinessProbe: {{httpGet: {{path: /, port: 8080}}, periodSeconds: 1}}
"#
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_decides_the_manifests() {
        let manifests = |seed| Workload::new(5, seed).manifests("shop");
        assert_eq!(manifests(1), manifests(1));
        assert_ne!(manifests(1), manifests(2));
    }

    #[test]
    fn the_next_version_changes_ten_of_a_thousand_objects() {
        let workload = Workload::new(250, 0);
        let [old, new] = [&workload, &workload.with_new_images()].map(|it| it.manifests("shop"));
        let pairs: Vec<_> = old.split("---\n").zip(new.split("---\n")).skip(1).collect();
        assert_eq!(pairs.len(), 1000);
        assert_eq!(pairs.iter().filter(|(old, new)| old != new).count(), 10);
    }
}
