# A namespace and a ServiceAccount for each root, so that code in one root
# cannot read the Secrets of another.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [k8s, argocd, forgejo]
