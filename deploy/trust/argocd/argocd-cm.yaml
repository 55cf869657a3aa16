# Merge these keys into the ConfigMap of your installation.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
  labels:
    app.kubernetes.io/part-of: argocd
data:
  url: https://argocd.example.com
  # Argo CD trusts one issuer, so people and the broker share the client argocd.
  # Leave enableUserInfoGroups off: it rejects tokens from outside the login page.
  oidc.config: |
    name: Kanidm
    issuer: https://idm.example.com/oauth2/openid/argocd
    clientID: argocd
    clientSecret: $oidc.kanidm.clientSecret
    enablePKCEAuthentication: true
    requestedScopes: [openid, groups]
