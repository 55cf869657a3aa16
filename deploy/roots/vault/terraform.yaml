apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: vault-config
  namespace: tofu-vault
  labels:
    tokenbroker/sidecar: "true"
spec:
  interval: 10m
  # Each retry is a new pod, and a new session in Kanidm.
  retryInterval: 5m
  approvePlan: auto
  path: ./vault
  sourceRef:
    kind: GitRepository
    name: iac
  varsFrom:
    - kind: Secret
      name: vault-config-vars
  runnerPodTemplate:
    spec:
      volumes:
        - name: tokenbroker-secret
          secret:
            secretName: vault-config-token
      initContainers:
        - name: tokenbroker
          env:
            - name: TOKENBROKER_ISSUER_URL
              value: https://idm.example.com
            - name: TOKENBROKER_TARGETS
              value: vault
            - name: TOKENBROKER_TARGET_VAULT_URL
              value: https://vault.example.com
            - name: TOKENBROKER_TARGET_VAULT_VAULT_ROLE
              value: vault-config
