# What each root's namespace holds. The overlay gives the namespace its name.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, runner.yaml, source.yaml]
