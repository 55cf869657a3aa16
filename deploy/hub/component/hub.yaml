# Keep the JSON comments: they make kustomize merge the lists.
# The hub's url appears twice, as the token's audience and as the issuer.
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: any
spec:
  runnerPodTemplate:
    spec:
      volumes: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
        # Only the sidecar mounts this volume.
        - name: tokenbroker-secret
          secret: null
          projected:
            defaultMode: 0444
            sources:
              - serviceAccountToken:
                  path: token
                  audience: https://tokenbroker.tokenbroker.svc
                  expirationSeconds: 600
              - configMap:
                  name: tokenbroker-hub-ca
                  # A missing one then fails the plan, and does not leave the pod waiting.
                  optional: true
      initContainers: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
        - name: tokenbroker
          env: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
            - name: TOKENBROKER_ISSUER_KIND
              value: hub
            - name: TOKENBROKER_ISSUER_URL
              value: https://tokenbroker.tokenbroker.svc
            - name: TOKENBROKER_ISSUER_CA_FILE
              value: /var/run/secrets/tokenbroker/ca.crt
