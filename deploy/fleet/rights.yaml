# The service account only keeps the Leases. Every target is reached with the kubeconfig.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: regatta
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: regatta
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: regatta}
subjects:
  - {kind: ServiceAccount, name: regatta, namespace: "${{ vars.namespace }}"}
