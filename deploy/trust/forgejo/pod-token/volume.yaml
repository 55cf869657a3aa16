# Keep the JSON comment: it makes kustomize merge the list.
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: any
spec:
  runnerPodTemplate:
    spec:
      volumes: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
        # The target's static_token_file is in this volume. The kubelet renews the token, and the sidecar follows.
        - name: tokenbroker-secret
          secret: null
          projected:
            defaultMode: 0444
            sources:
              - serviceAccountToken:
                  path: token
                  # Put the audience of your integration here.
                  audience: u:7:00000000-0000-0000-0000-000000000000
                  expirationSeconds: 600
