apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      containers:
        - name: gateway
          image: lab/web:1
          envFrom:
            - configMapRef: {name: routes}
          readinessProbe:
            httpGet: {port: 8080}
            periodSeconds: 1
