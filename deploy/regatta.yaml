# Runs `regatta serve` on the current context, as replicas that serve a fleet. See docs/serve-kubernetes.md.
#
#   regatta apply deploy --var image=IMAGE --var repository=GIT_URL
name: regatta

vars:
  namespace: regatta
  branch: main
  path: .
  interval: 1m
  replicas: 2

apps:
  regatta:
    path: ./fleet
    namespace: ${{ vars.namespace }}
    expressions: true
