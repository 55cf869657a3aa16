apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: kanidm-config
  namespace: tofu-kanidm
  labels:
    tokenbroker/sidecar: "true"
spec:
  interval: 10m
  # Each retry is a new pod.
  retryInterval: 5m
  approvePlan: auto
  path: ./kanidm
  sourceRef:
    kind: GitRepository
    name: iac
  varsFrom:
    - kind: Secret
      name: kanidm-config-vars
  runnerPodTemplate:
    spec:
      volumes:
        - name: tokenbroker-secret
          secret:
            secretName: kanidm-config-token
      initContainers:
        - name: tokenbroker
          env:
            # Kanidm's own API takes only an API token, so the proxy keeps that from the runner.
            - name: TOKENBROKER_TARGETS
              value: kanidm
            - name: TOKENBROKER_TARGET_KANIDM_URL
              value: https://idm.example.com
            - name: TOKENBROKER_TARGET_KANIDM_STATIC_TOKEN_FILE
              value: /var/run/secrets/tokenbroker/token
