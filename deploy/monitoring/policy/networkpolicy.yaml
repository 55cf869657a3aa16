# A root's namespace admits only the controller, and Flux's own policies admit only port 8080.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tokenbroker-metrics
spec:
  podSelector:
    matchLabels:
      tokenbroker/metrics: "true"
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {}
      ports:
        - {port: 8790, protocol: TCP}
    # A pod under any policy refuses what no policy allows, so this keeps the
    # controller's way to the runner open where Flux's policies are not installed.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: flux-system
      ports:
        - {port: 30000, protocol: TCP}
