# Runs `regatta serve` on the current context, to pull for that cluster alone. See docs/serve-kubernetes.md.
#
#   regatta apply deploy/pull.yaml --var image=IMAGE --var repository=GIT_URL --var target=NAME
name: regatta

vars:
  namespace: regatta
  branch: main
  path: .
  interval: 1m
  role: cluster-admin

apps:
  regatta:
    path: ./pull
    namespace: ${{ vars.namespace }}
    expressions: true
