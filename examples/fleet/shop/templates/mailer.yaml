{{- if .Values.mailer.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mailer
spec:
  selector:
    matchLabels: {app: mailer}
  template:
    metadata:
      labels: {app: mailer}
    spec:
      containers:
        - name: mailer
          image: {{ .Values.mailer.image }}
          readinessProbe:
            httpGet: {port: 8080}
            periodSeconds: 1
{{- end }}
