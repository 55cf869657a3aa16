# The settings for with-secrets.yaml. They belong at the top of the repository.
issuer_url: https://idm.example.com
targets:
  kubernetes:
    url: https://kube.example.com:6443
  argocd:
    url: https://argocd.example.com
  forgejo:
    url: https://git.example.com
