# By default tofu-controller refuses a source in another namespace.
# For a private repository, add secretRef.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: iac
spec:
  interval: 1m
  url: https://git.example.com/infra/iac.git
  ref:
    branch: master
