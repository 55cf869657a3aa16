# A namespace for each root in ../roots. A runner can read and write every Secret
# in its namespace, so roots that shared one could use each other's API tokens.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [k8s, argocd, forgejo, vault, kanidm]
