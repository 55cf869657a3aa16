apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: k8s-config
  namespace: tofu-k8s
  labels:
    tokenbroker/sidecar: "true"
spec:
  interval: 10m
  # Each retry is a new pod, and a new session in Kanidm.
  retryInterval: 5m
  approvePlan: auto
  path: ./k8s
  sourceRef:
    kind: GitRepository
    name: iac
  varsFrom:
    - kind: Secret
      name: k8s-config-vars
  runnerPodTemplate:
    spec:
      volumes:
        - name: tokenbroker-secret
          secret:
            secretName: k8s-config-token
      initContainers:
        - name: tokenbroker
          env:
            - name: TOKENBROKER_ISSUER_URL
              value: https://idm.example.com
            - name: TOKENBROKER_TARGETS
              value: kubernetes
            - name: TOKENBROKER_TARGET_KUBERNETES_URL
              value: https://kubernetes.default.svc
            - name: TOKENBROKER_TARGET_KUBERNETES_CA_FILE
              value: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
