# Whoever can push to the repository has these rights on the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: regatta-${{ vars.namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "${{ vars.role }}"}
subjects:
  - {kind: ServiceAccount, name: regatta, namespace: "${{ vars.namespace }}"}
