apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: forgejo-config
  namespace: tofu-forgejo
  labels:
    tokenbroker/sidecar: "true"
spec:
  interval: 10m
  # Each retry is a new pod.
  retryInterval: 5m
  approvePlan: auto
  path: ./forgejo
  sourceRef:
    kind: GitRepository
    name: iac
  varsFrom:
    - kind: Secret
      name: forgejo-config-vars
  runnerPodTemplate:
    spec:
      volumes:
        - name: tokenbroker-secret
          secret:
            secretName: forgejo-config-token
      initContainers:
        - name: tokenbroker
          env:
            - name: TOKENBROKER_TARGETS
              value: forgejo
            - name: TOKENBROKER_TARGET_FORGEJO_URL
              value: https://git.example.com
            - name: TOKENBROKER_TARGET_FORGEJO_STATIC_TOKEN_FILE
              value: /var/run/secrets/tokenbroker/token
