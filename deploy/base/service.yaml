apiVersion: v1
kind: Service
metadata:
  name: regatta
spec:
  selector: {app.kubernetes.io/name: regatta}
  ports: [{name: http, port: 80, targetPort: http}]
