# What a root's namespace holds. An overlay gives the namespace its name.
#
# Keep this apart from the root's own kustomization, so that deleting a root deletes none of it. The state is in
# the namespace, and the controller needs the rest for the runner that finishes a resource's deletion.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, runner.yaml, controller.yaml, networkpolicy.yaml, source.yaml]
commonAnnotations:
  kustomize.toolkit.fluxcd.io/prune: disabled
