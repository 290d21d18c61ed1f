resources: [../base, rights.yaml]
patches:
  - target: {kind: Deployment}
    # There are no Leases here, so the old pod has to end before the new one starts.
    patch: |
      - {op: add, path: /spec/replicas, value: 1}
      - {op: add, path: /spec/strategy, value: {type: Recreate}}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--as-target=${{ vars.target }}"}
