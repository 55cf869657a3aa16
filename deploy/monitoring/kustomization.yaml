# For the Prometheus Operator. The component in metrics/ opens the port.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flux-system
resources: [policy, podmonitor.yaml, rules.yaml]
