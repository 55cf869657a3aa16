apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: controller
          volumeMounts:
            - name: tokenbroker
              mountPath: /run/tokenbroker
              readOnly: true
