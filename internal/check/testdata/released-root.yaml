apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  labels:
    tokenbroker/sidecar: "true"
  name: k8s-config
  namespace: flux-system
spec:
  approvePlan: auto
  interval: 10m
  path: ./k8s
  runnerPodTemplate:
    spec:
      env:
      - name: PATH
        value: /run/tokenbroker/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
      - name: KUBE_CONFIG_PATH
        value: /run/tokenbroker/kubeconfig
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
          runAsGroup: 65532
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile:
            type: RuntimeDefault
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
      volumeMounts:
      - mountPath: /run/tokenbroker
        name: tokenbroker
        readOnly: true
      volumes:
      - emptyDir:
          medium: Memory
          sizeLimit: 32Mi
        name: tokenbroker
      - name: tokenbroker-secret
        secret:
          defaultMode: 292
          optional: true
          secretName: k8s-config-token
  sourceRef:
    kind: GitRepository
    name: iac
  varsFrom:
  - kind: Secret
    name: k8s-config-vars
