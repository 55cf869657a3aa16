# The k8s and argocd roots behind a gateway that makes the exchange itself.
# The broker's proxy sends it the API token, which tofu still never sees.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../roots/k8s, ../../roots/argocd]
patches:
  - path: k8s.yaml
  - path: argocd.yaml
