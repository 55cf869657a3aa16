apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      volumes:
        - name: tokenbroker
          emptyDir:
            medium: Memory
            sizeLimit: 32Mi
        - name: tokenbroker-settings
          configMap:
            name: tokenbroker
        - name: tokenbroker-secret
          secret:
            secretName: tokenbroker
            # Without its API token the pod still starts, and serves its other clusters.
            optional: true
      initContainers:
        - name: tokenbroker
          image: tokenbroker
          args: [serve, --stay-up]
          restartPolicy: Always
          env:
            - name: GOMEMLIMIT
              value: 60MiB
            - name: TOKENBROKER_CONFIG
              value: /etc/tokenbroker/tokenbroker.yaml
            - name: TOKENBROKER_DIR
              value: /run/tokenbroker
            # This puts the plugin at /run/tokenbroker/bin/tokenbroker.
            - name: TOKENBROKER_INSTALL
              value: "true"
          volumeMounts:
            - name: tokenbroker
              mountPath: /run/tokenbroker
            - name: tokenbroker-settings
              mountPath: /etc/tokenbroker
              readOnly: true
            - name: tokenbroker-secret
              mountPath: /var/run/secrets/tokenbroker
              readOnly: true
          # The kubelet starts the controller only after this hook.
          lifecycle:
            postStart:
              exec:
                command: [/tokenbroker, ready, --wait, 1m]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
            limits:
              memory: 96Mi
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
