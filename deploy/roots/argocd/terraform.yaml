apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: argocd-config
  namespace: tofu-argocd
  labels:
    tokenbroker/sidecar: "true"
spec:
  interval: 10m
  # Each retry is a new pod, and a new session in Kanidm.
  retryInterval: 5m
  approvePlan: auto
  path: ./argocd
  sourceRef:
    kind: GitRepository
    name: iac
  varsFrom:
    - kind: Secret
      name: argocd-config-vars
  runnerPodTemplate:
    spec:
      volumes:
        - name: tokenbroker-secret
          secret:
            secretName: argocd-config-token
      initContainers:
        - name: tokenbroker
          env:
            - name: TOKENBROKER_ISSUER_URL
              value: https://idm.example.com
            - name: TOKENBROKER_TARGETS
              value: argocd
            - name: TOKENBROKER_TARGET_ARGOCD_URL
              value: https://argocd.example.com
            # Without email, Argo CD's log names the account by its UUID.
            - name: TOKENBROKER_TARGET_ARGOCD_SCOPES
              value: openid groups email
            - name: TOKENBROKER_TARGET_ARGOCD_REQUIRE_CLAIMS
              value: argocd_role=admin
