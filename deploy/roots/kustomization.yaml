# Apply ../namespaces first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [k8s, argocd, forgejo, vault, kanidm]
