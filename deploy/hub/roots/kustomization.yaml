# Each root has a namespace of its own. Roots that share one can change each
# other's variables and saved plans, and so use each other's targets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [k8s, argocd, forgejo]
