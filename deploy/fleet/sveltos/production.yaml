apiVersion: lib.projectsveltos.io/v1beta1
kind: SveltosCluster
metadata:
  name: production
  namespace: projectsveltos
spec:
  kubeconfigKeyName: kubeconfig
