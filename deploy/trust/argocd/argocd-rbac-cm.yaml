# Merge these keys into the ConfigMap of your installation.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-rbac-cm
  namespace: argocd
  labels:
    app.kubernetes.io/part-of: argocd
data:
  # The claims whose values the g lines match. Kanidm's claim map gives members
  # of argocd_admins the argocd_role admin.
  scopes: "[argocd_role, groups]"
  policy.default: ""
  policy.csv: |
    g, admin, role:admin
