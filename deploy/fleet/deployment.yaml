apiVersion: apps/v1
kind: Deployment
metadata:
  name: regatta
spec:
  replicas: ${{ int(vars.replicas) }}
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: regatta}
      containers:
        - name: regatta
          env:
            - {name: KUBECONFIG, value: /etc/regatta/kubeconfig}
          volumeMounts:
            - {name: kubeconfig, mountPath: /etc/regatta, readOnly: true}
      volumes:
        - name: kubeconfig
          secret: {secretName: regatta-kubeconfig, defaultMode: 0440}
