# Keep the JSON comments: they make kustomize merge the lists.
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  name: any
spec:
  runnerPodTemplate:
    metadata:
      labels:
        tokenbroker/metrics: "true"
    spec:
      initContainers: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
        - name: tokenbroker
          env: # {"type": "array", "x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "name"}
            - {name: TOKENBROKER_METRICS_ADDR, value: ":8790"}
          ports:
            - {name: broker-metrics, containerPort: 8790, protocol: TCP}
