# Copies the address and the password of a database from one cluster to another. In the lab:
#   kubectl --context c2 create service clusterip db --tcp 5432
#   kubectl --context c2 create secret generic db --from-literal password=correct-horse
#   regatta run copy examples/copy
name: acme

targets:
  data: {context: c2}
  shop: {context: c3}

apps: {}

workflows:
  copy:
    description: Tell the shop where its database is.
    labels: {copied-from: data}
    steps:
      - name: service
        target: data
        read: {apiVersion: v1, kind: Service, name: db}

      - name: login
        target: data
        read: {apiVersion: v1, kind: Secret, name: db}

      # It runs after both, because it refers to them.
      - name: publish
        target: shop
        apply:
          - apiVersion: v1
            kind: ConfigMap
            metadata: {name: db}
            data:
              address: ${{ steps.service.result.spec.clusterIP }}:${{ steps.service.result.spec.ports[0].port }}
          - apiVersion: v1
            kind: Secret
            metadata: {name: db}
            data: ${{ steps.login.result.data }}
