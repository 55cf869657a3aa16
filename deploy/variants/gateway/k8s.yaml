# Keep the JSON comments: they make kustomize merge the lists.
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: k8s-config
  namespace: tofu-k8s
spec:
  runnerPodTemplate:
    spec:
      initContainers: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
        - name: tokenbroker
          env: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
            - {name: TOKENBROKER_TARGET_KUBERNETES_URL, value: "https://kube-gateway.example.com"}
            - {name: TOKENBROKER_TARGET_KUBERNETES_STATIC_TOKEN_FILE, value: /var/run/secrets/tokenbroker/token}
            - {name: TOKENBROKER_TARGET_KUBERNETES_CA_FILE, $patch: delete}
            - {name: TOKENBROKER_ISSUER_URL, $patch: delete}
