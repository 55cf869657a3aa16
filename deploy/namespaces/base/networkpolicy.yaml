# A runner obeys whoever has a certificate of the controller's CA, and the
# controller puts that CA's key in a Secret that every runner can read. So
# only the controller's namespace may reach a runner.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tf-runner
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: flux-system
      ports:
        - {port: 30000, protocol: TCP}
