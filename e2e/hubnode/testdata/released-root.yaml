# A root on the hub, with its namespace, as the manifests of the second release rendered it. Never edit this file.
apiVersion: v1
kind: Namespace
metadata:
  labels:
    pod-security.kubernetes.io/enforce: restricted
  name: tofu-k8s
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tf-runner
  namespace: tofu-k8s
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tf-runner
  namespace: tofu-k8s
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  - configmaps
  verbs:
  - get
  - list
  - create
  - update
  - delete
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - create
  - update
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tf-runner
  namespace: tofu-k8s
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tf-runner
subjects:
- kind: ServiceAccount
  name: tf-runner
  namespace: tofu-k8s
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tofu-controller
  namespace: tofu-k8s
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tofu-controller-runners
subjects:
- kind: ServiceAccount
  name: tofu-controller
  namespace: flux-system
---
apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata:
  labels:
    tokenbroker/sidecar: "true"
  name: k8s-config
  namespace: tofu-k8s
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
        - --stay-up
        env:
        - name: TOKENBROKER_ISSUER_KIND
          value: hub
        - name: TOKENBROKER_ISSUER_URL
          value: https://tokenbroker.tokenbroker.svc
        - name: TOKENBROKER_ISSUER_CA_FILE
          value: /var/run/secrets/tokenbroker/ca.crt
        - name: GOMEMLIMIT
          value: 60MiB
        - name: TOKENBROKER_DIR
          value: /run/tokenbroker
        - name: TOKENBROKER_INSTALL
          value: "true"
        - name: TOKENBROKER_SUBJECT_TOKEN_FILE
          value: /var/run/secrets/tokenbroker/token
        image: registry.example.com/tokenbroker:v1
        lifecycle:
          postStart:
            exec:
              command:
              - /tokenbroker
              - ready
              - --wait
              - 1m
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
          runAsNonRoot: true
          seccompProfile:
            type: RuntimeDefault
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
      - name: tokenbroker-secret
        projected:
          defaultMode: 292
          sources:
          - serviceAccountToken:
              audience: https://tokenbroker.tokenbroker.svc
              expirationSeconds: 600
              path: token
          - configMap:
              name: tokenbroker-hub-ca
              optional: true
      - emptyDir:
          medium: Memory
          sizeLimit: 32Mi
        name: tokenbroker
  sourceRef:
    kind: GitRepository
    name: iac
  varsFrom:
  - kind: Secret
    name: k8s-config-vars
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tf-runner
  namespace: tofu-k8s
spec:
  ingress:
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: flux-system
    ports:
    - port: 30000
      protocol: TCP
  podSelector: {}
  policyTypes:
  - Ingress
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: iac
  namespace: tofu-k8s
spec:
  interval: 1m
  ref:
    branch: master
  url: https://git.example.com/infra/iac.git
