apiVersion: batch/v1
kind: Job
metadata:
  name: tofu-apply
  namespace: tofu
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: tofu
      securityContext:
        runAsUser: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: tokenbroker
          image: tokenbroker
          # With wrong settings tofu then fails, and the Job with it. Otherwise
          # the sidecar would restart for ever.
          args: [serve, --stay-up]
          # A native sidecar: it stops when tofu does, so the Job completes.
          restartPolicy: Always
          env:
            - {name: GOMEMLIMIT, value: 60MiB}
            - {name: TOKENBROKER_DIR, value: /run/tokenbroker}
            - {name: TOKENBROKER_INSTALL, value: "true"}
            - {name: TOKENBROKER_SUBJECT_TOKEN_FILE, value: /var/run/secrets/tokenbroker/token}
            - {name: TOKENBROKER_ISSUER_URL, value: "https://idm.example.com"}
            - {name: TOKENBROKER_TARGETS, value: kubernetes}
            - {name: TOKENBROKER_TARGET_KUBERNETES_URL, value: "https://kubernetes.default.svc"}
            - {name: TOKENBROKER_TARGET_KUBERNETES_CA_FILE, value: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
          volumeMounts:
            - {name: tokenbroker, mountPath: /run/tokenbroker}
            - {name: tokenbroker-secret, mountPath: /var/run/secrets/tokenbroker, readOnly: true}
          # The next container starts only after this hook.
          lifecycle:
            postStart:
              exec: {command: [/tokenbroker, ready, --wait, 1m]}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 96Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: tofu
          # Any image with a shell and tofu on the PATH below.
          image: opentofu
          workingDir: /tmp
          command: [/bin/sh, -ec]
          args:
            - |
              cp /source/*.tf .
              tofu init -input=false
              tofu apply -input=false -auto-approve
          env:
            - {name: HOME, value: /tmp}
            - {name: PATH, value: "/run/tokenbroker/bin:/usr/local/bin:/usr/bin:/bin"}
            - {name: KUBE_CONFIG_PATH, value: /run/tokenbroker/kubeconfig}
          volumeMounts:
            - {name: tokenbroker, mountPath: /run/tokenbroker, readOnly: true}
            - {name: source, mountPath: /source, readOnly: true}
            - {name: temp, mountPath: /tmp}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: tokenbroker
          emptyDir: {medium: Memory, sizeLimit: 32Mi}
        - name: tokenbroker-secret
          secret: {secretName: tofu-token, optional: true, defaultMode: 0444}
        - name: source
          configMap: {name: tofu-root}
        - name: temp
          emptyDir: {}
