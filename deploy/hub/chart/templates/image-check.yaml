{{- /*
tofu-controller waits for ever for a runner whose sidecar cannot be pulled, even after a rollback.
So an install or an upgrade changes no root until the image has run once.
*/}}
{{- if include "tokenbroker.roots" . | fromJson }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ printf "%s-image" .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      containers:
        - name: version
          image: {{ include "tokenbroker.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [version]
          resources: {{ toJson .Values.resources }}
          securityContext: {{ include "tokenbroker.containerSecurity" . }}
{{- end }}
