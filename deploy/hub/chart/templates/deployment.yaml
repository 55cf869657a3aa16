{{- $tlsSecret := include "tokenbroker.tlsSecret" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tokenbroker.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # An old replica stops only once its successor has been ready for a while, so
  # that every node routes to it. Settings that cannot start stop no replica.
  minReadySeconds: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "tokenbroker.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tokenbroker.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # The variables of a Service named tokenbroker would pass for settings.
      enableServiceLinks: false
      # The hub serves on for 5 s, and then gives the last requests 20 s.
      terminationGracePeriodSeconds: 30
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "tokenbroker.selector" . | nindent 14 }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      containers:
        - name: tokenbroker
          image: {{ include "tokenbroker.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [hub, --config, /etc/tokenbroker/hub.yaml]
          env:
            - {name: GOMEMLIMIT, value: {{ include "tokenbroker.goMemoryLimit" . | quote }}}
            # The commands that `kubectl exec` runs find the settings by this.
            - {name: TOKENBROKER_CONFIG, value: /etc/tokenbroker/hub.yaml}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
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
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{ include "tokenbroker.containerSecurity" . }}
          volumeMounts:
            - {name: settings, mountPath: /etc/tokenbroker, readOnly: true}
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: socket, mountPath: /run/tokenbroker}
      # The volumes are apart, so that a lost Secret cannot hold back a change of the grants.
      volumes:
        - name: settings
          configMap:
            name: {{ .Release.Name | quote }}
        {{- with $tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
        {{- end }}
        - name: secrets
          projected:
            defaultMode: 0440
            # A missing Secret fails only its own targets, whose callers get the cause.
            sources:
              {{- range .Values.secrets }}
              - secret: {name: {{ quote . }}, optional: true}
              {{- end }}
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tokenbroker.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tokenbroker.selector" . | nindent 6 }}
