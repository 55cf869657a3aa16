# What the chart's version 0.1.0 made of released-values.yaml. Never edit this file.
---
# Source: tokenbroker/templates/networkpolicy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: "tokenbroker"
  namespace: "tokenbroker"
  labels:
    app.kubernetes.io/name: tokenbroker
    app.kubernetes.io/instance: "tokenbroker"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: tokenbroker
      app.kubernetes.io/instance: "tokenbroker"
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{"namespaceSelector":{}}]
      ports:
        - {port: 8443, protocol: TCP}
    - from: [{"namespaceSelector":{}}]
      ports:
        - {port: 9090, protocol: TCP}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}
        - {port: 8443, protocol: TCP}

---
# Source: tokenbroker/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "tokenbroker"
  namespace: "tokenbroker"
  labels:
    app.kubernetes.io/name: tokenbroker
    app.kubernetes.io/instance: "tokenbroker"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenbroker
      app.kubernetes.io/instance: "tokenbroker"

---
# Source: tokenbroker/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "tokenbroker"
  namespace: "tokenbroker"
  labels:
    app.kubernetes.io/name: tokenbroker
    app.kubernetes.io/instance: "tokenbroker"
---
# Source: tokenbroker/templates/settings.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: "tokenbroker"
  namespace: "tokenbroker"
  labels:
    app.kubernetes.io/name: tokenbroker
    app.kubernetes.io/instance: "tokenbroker"
data:
  hub.yaml: |
    hub:
      callers:
        cluster:
          kind: kubernetes
      grants:
      - caller: cluster
        match:
          namespace: tofu-k8s
          service_account: tf-runner
        targets:
        - kubernetes
      - caller: cluster
        match:
          namespace: tofu-argocd
          service_account: tf-runner
        targets:
        - argocd
      - caller: cluster
        match:
          namespace: tofu-forgejo
          service_account: tf-runner
        targets:
        - forgejo
      listen: :8443
      tls_cert_file: /tls/tls.crt
      tls_key_file: /tls/tls.key
      url: https://tokenbroker.tokenbroker.svc
    issuer_url: https://idm.example.com
    metrics_addr: :9090
    targets:
      argocd:
        proxy_addr: 127.0.0.1:8701
        require_claims:
          argocd_role: admin
        subject_token_file: /secrets/tofu-argocd.token
        url: https://argocd.example.com
      forgejo:
        proxy_addr: 127.0.0.1:8702
        static_token_file: /secrets/forgejo.token
        url: https://git.example.com
      kubernetes:
        ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
        subject_token_file: /secrets/tofu-k8s.token
        url: https://kubernetes.default.svc

---
# Source: tokenbroker/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "tokenbroker:tokenbroker:token-reviewer"
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
# Source: tokenbroker/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "tokenbroker:tokenbroker:token-reviewer"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "tokenbroker:tokenbroker:token-reviewer"
subjects:
  - kind: ServiceAccount
    name: "tokenbroker"
    namespace: "tokenbroker"

---
# Source: tokenbroker/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: "tokenbroker"
  namespace: "tokenbroker"
  labels:
    app.kubernetes.io/name: tokenbroker
    app.kubernetes.io/instance: "tokenbroker"
  annotations: {}
spec:
  type: ClusterIP
  ports:
    - {name: https, port: 443, targetPort: https}
  selector:
    app.kubernetes.io/name: tokenbroker
    app.kubernetes.io/instance: "tokenbroker"

---
# Source: tokenbroker/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "tokenbroker"
  namespace: "tokenbroker"
  labels:
    app.kubernetes.io/name: tokenbroker
    app.kubernetes.io/instance: "tokenbroker"
spec:
  replicas: 2
  # An old replica stops only once its successor has been ready for a while, so
  # that every node routes to it. Settings that cannot start stop no replica.
  minReadySeconds: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: tokenbroker
      app.kubernetes.io/instance: "tokenbroker"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tokenbroker
        app.kubernetes.io/instance: "tokenbroker"
      annotations: {}
    spec:
      serviceAccountName: "tokenbroker"
      # The variables of a Service named tokenbroker would pass for settings.
      enableServiceLinks: false
      # The hub serves on for 5 s, and then gives the last requests 20 s.
      terminationGracePeriodSeconds: 30
      imagePullSecrets: []
      priorityClassName: ""
      nodeSelector: {}
      tolerations: []
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tokenbroker
              app.kubernetes.io/instance: "tokenbroker"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tokenbroker
          image: "registry.example.com/tokenbroker:v1"
          imagePullPolicy: IfNotPresent
          args: [hub, --config, /etc/tokenbroker/hub.yaml]
          env:
            - {name: GOMEMLIMIT, value: "48MiB"}
          ports:
            - {name: https, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
          # The probes have a port of their own, so a flood of callers cannot fail them.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {"limits":{"memory":"64Mi"},"requests":{"cpu":"10m","memory":"64Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/tokenbroker, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      # The volumes are apart, so that a lost Secret cannot hold back a change of the grants.
      volumes:
        - name: settings
          configMap:
            name: "tokenbroker"
        - name: tls
          secret:
            secretName: "tokenbroker-tls"
            defaultMode: 0440
        - name: secrets
          projected:
            defaultMode: 0440
            # A missing Secret fails only its own targets, whose callers get the cause.
            sources:
              - secret: {name: "tokenbroker-tokens", optional: true}
