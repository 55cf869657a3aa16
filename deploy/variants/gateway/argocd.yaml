# Keep the JSON comments: they make kustomize merge the lists.
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: argocd-config
  namespace: tofu-argocd
spec:
  runnerPodTemplate:
    spec:
      initContainers: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
        - name: tokenbroker
          env: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
            - {name: TOKENBROKER_TARGET_ARGOCD_URL, value: "https://argocd-gateway.example.com"}
            - {name: TOKENBROKER_TARGET_ARGOCD_STATIC_TOKEN_FILE, value: /var/run/secrets/tokenbroker/token}
            - {name: TOKENBROKER_TARGET_ARGOCD_SCOPES, $patch: delete}
            - {name: TOKENBROKER_TARGET_ARGOCD_REQUIRE_CLAIMS, $patch: delete}
            - {name: TOKENBROKER_ISSUER_URL, $patch: delete}
