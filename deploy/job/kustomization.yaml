# One apply without tofu-controller. It needs the Secret tofu-token in the namespace tofu.
# Create the namespace tofu-state yourself, so that deleting the Job's objects keeps the state.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [account.yaml, job.yaml]
configMapGenerator:
  - name: tofu-root
    namespace: tofu
    files: [main.tf]
