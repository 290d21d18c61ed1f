apiVersion: apps/v1
kind: Deployment
metadata:
  name: regatta
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: regatta}
  template:
    metadata:
      labels: {app.kubernetes.io/name: regatta}
    spec:
      serviceAccountName: regatta
      # The Service would otherwise set variables that begin with REGATTA_.
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/arch: amd64}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: regatta
          image: ${{ vars.image }}
          args:
            - serve
            - ${{ vars.repository }}
            - --branch=${{ vars.branch }}
            - --path=${{ vars.path }}
            - --interval=${{ vars.interval }}
            - --listen=0.0.0.0:8080
            - --state-dir=/home/regatta/state
          envFrom:
            - secretRef: {name: regatta}
          env:
            - {name: HOME, value: /home/regatta}
            # Required, or each pod would make a token of its own.
            - name: REGATTA_TOKEN
              valueFrom:
                secretKeyRef: {name: regatta, key: REGATTA_TOKEN}
          ports: [{name: http, containerPort: 8080}]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/regatta}
            - {name: ssh, mountPath: /home/regatta/.ssh, readOnly: true}
            - {name: git, mountPath: /home/regatta/.config/git, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: ssh
          secret: {secretName: regatta-ssh, optional: true, defaultMode: 0440}
        - name: git
          secret: {secretName: regatta-git, optional: true, defaultMode: 0440}
