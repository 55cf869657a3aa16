# One apply without tofu-controller. It needs the Secret tofu-token.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tofu
resources: [account.yaml, job.yaml]
configMapGenerator:
  - name: tofu-root
    files: [main.tf]
