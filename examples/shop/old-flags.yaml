apiVersion: v1
kind: ConfigMap
metadata:
  name: old-flags
data:
  SUMMER_SALE: "true"
