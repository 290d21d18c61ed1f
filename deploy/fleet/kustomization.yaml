resources: [../base, rights.yaml, disruptions.yaml]
patches:
  - path: deployment.yaml
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--replicas-namespace=${{ vars.namespace }}"}
