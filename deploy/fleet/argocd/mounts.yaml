# The socket is open to its owner alone, so the sidecar takes the uid of Argo CD's image.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: argocd-application-controller
spec:
  template:
    spec:
      containers:
        - name: argocd-application-controller
          volumeMounts:
            - name: tokenbroker
              mountPath: /run/tokenbroker
              readOnly: true
      initContainers:
        - name: tokenbroker
          securityContext:
            runAsUser: 999
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: argocd-server
spec:
  template:
    spec:
      containers:
        - name: argocd-server
          volumeMounts:
            - name: tokenbroker
              mountPath: /run/tokenbroker
              readOnly: true
      initContainers:
        - name: tokenbroker
          securityContext:
            runAsUser: 999
