# Lets Prometheus reach the sidecars. List it in the kustomization of each root's namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [networkpolicy.yaml]
