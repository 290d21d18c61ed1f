# Migrates the database, and deploys the app only if that succeeded. In the lab, as root:
#   regatta run release examples/migration --var tag=2
name: acme

vars:
  tag: "1"

targets:
  prod: {context: node}

apps:
  orders:
    path: ./orders
    namespace: orders
    expressions: true

workflows:
  release:
    description: Migrate the database, then deploy the app.
    steps:
      # A Job cannot be changed, and one that has failed does not run again.
      - name: clear
        target: prod
        delete: {apiVersion: batch/v1, kind: Job, namespace: orders, name: migrate}

      - name: migrate
        target: prod
        needs: [clear]
        apply:
          - {apiVersion: v1, kind: Namespace, metadata: {name: orders}}
          - apiVersion: batch/v1
            kind: Job
            metadata: {name: migrate, namespace: orders}
            spec:
              backoffLimit: 0
              template:
                spec:
                  restartPolicy: Never
                  containers:
                    - name: migrate
                      image: lab/web:${{ vars.tag }}
                      # Stands in for your migration tool, and fails for any version but 1 and 2.
                      command: [sh, -c, 'echo "migrating to $VERSION" && test "$VERSION" -le 2']
                      env:
                        - {name: VERSION, value: "${{ vars.tag }}"}

      - name: migrated
        target: prod
        needs: [migrate]
        timeout: 10m
        wait: {apiVersion: batch/v1, kind: Job, namespace: orders, name: migrate, healthy: true}

      - name: ship
        needs: [migrated]
        deploy: orders
