apiVersion: batch/v1
kind: Job
metadata:
  name: tofu-apply
  namespace: tofu
spec:
  backoffLimit: 0
  template:
    spec:
      containers:
      - args:
        - |
          cp /source/*.tf .
          tofu init -input=false
          tofu apply -input=false -auto-approve
        command:
        - /bin/sh
        - -ec
        env:
        - name: HOME
          value: /tmp
        - name: PATH
          value: /run/tokenbroker/bin:/usr/local/bin:/usr/bin:/bin
        - name: KUBE_CONFIG_PATH
          value: /run/tokenbroker/kubeconfig
        image: opentofu
        name: tofu
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /run/tokenbroker
          name: tokenbroker
          readOnly: true
        - mountPath: /source
          name: source
          readOnly: true
        - mountPath: /tmp
          name: temp
        workingDir: /tmp
      initContainers:
      - args:
        - serve
        env:
        - name: TOKENBROKER_DIR
          value: /run/tokenbroker
        - name: TOKENBROKER_INSTALL
          value: "true"
        - name: TOKENBROKER_SUBJECT_TOKEN_FILE
          value: /var/run/secrets/tokenbroker/token
        - name: TOKENBROKER_ISSUER_URL
          value: https://idm.example.com
        - name: TOKENBROKER_TARGETS
          value: kubernetes
        - name: TOKENBROKER_TARGET_KUBERNETES_URL
          value: https://kubernetes.default.svc
        - name: TOKENBROKER_TARGET_KUBERNETES_CA_FILE
          value: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
        image: tokenbroker
        name: tokenbroker
        resources:
          limits:
            memory: 96Mi
          requests:
            cpu: 10m
            memory: 32Mi
        restartPolicy: Always
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        startupProbe:
          exec:
            command:
            - /tokenbroker
            - ready
            - --wait
            - 10s
          failureThreshold: 3
          periodSeconds: 1
          timeoutSeconds: 25
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /run/tokenbroker
          name: tokenbroker
        - mountPath: /var/run/secrets/tokenbroker
          name: tokenbroker-secret
          readOnly: true
      restartPolicy: Never
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: tofu
      volumes:
      - emptyDir:
          medium: Memory
          sizeLimit: 32Mi
        name: tokenbroker
      - name: tokenbroker-secret
        secret:
          defaultMode: 292
          optional: true
          secretName: tofu-token
      - configMap:
          name: tofu-root-bb62t8ck67
        name: source
      - emptyDir: {}
        name: temp
  ttlSecondsAfterFinished: 3600
