apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  CURRENCY: EUR
  GREETING: Welcome aboard
---
apiVersion: v1
kind: Secret
metadata:
  name: db
stringData:
  DB_PASSWORD: example-only
