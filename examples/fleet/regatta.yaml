# Two apps on four clusters. `cargo xtask demo fleet` starts clusters with these contexts and rolls it out.
name: acme

targets:
  staging: {context: staging, labels: {env: staging}}
  eu-1: {context: eu-1, labels: {env: prod}}
  eu-2: {context: eu-2, labels: {env: prod}}
  us-1: {context: us-1, labels: {env: prod}}

apps:
  shop:
    path: ./shop # a Helm chart
    namespace: shop
    overrides:
      - where: env=prod
        values:
          web: {replicas: 2}
          mailer: {enabled: true}
  gateway:
    path: ./gateway # Kustomize
    namespace: gateway
    dependsOn: [shop]

rollout:
  waves:
    - {name: staging, where: env=staging}
    - {name: canary, where: env=prod, take: 1, soak: 5s}
    - {name: rest, approval: true}
