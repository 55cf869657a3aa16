# What a root's namespace holds: the runner's account and Role, its source, and
# the controller's rights there. The overlay gives the namespace its name.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../variants/isolated/tenant, controller.yaml, networkpolicy.yaml]
