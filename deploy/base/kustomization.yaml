resources: [account.yaml, deployment.yaml, service.yaml]
