# No image is published. docs/tofu-controller.md says how to build one.
image:
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The hub's settings file, as docs/hub.md describes it. The chart fills in the
# ports and the certificate's paths. A change needs no restart.
settings:
  targets: {}
  hub:
    # The default is https://RELEASE.NAMESPACE.svc.
    url: ""
    callers:
      cluster: {kind: kubernetes}
    grants: []

# Secrets in the release's namespace that hold API tokens and private CAs.
# Each key becomes the file /secrets/KEY, so no two may have the same key.
secrets: [tokenbroker-tokens]

tls:
  # A Secret with tls.crt and tls.key.
  secretName: tokenbroker-tls
  certManager:
    # With a name, cert-manager fills that Secret from this issuer.
    issuerRef: {}

replicas: 2

service:
  type: ClusterIP
  annotations: {}

networkPolicy:
  enabled: true
  # The peers that may call the hub. Add an ipBlock for CI jobs outside the cluster.
  callers:
    - namespaceSelector: {}
  # The peers that may read the metrics.
  scrapers:
    - namespaceSelector: {}
  # The TCP ports of Kanidm, the API server, CI issuers and static targets.
  # Behind a Service, the pod's port counts. DNS is always allowed.
  egressPorts: [443, 6443, 8443]

# A PodMonitor and alert rules, for the Prometheus Operator.
monitoring:
  enabled: false
  # The labels by which your Prometheus selects them.
  labels: {}

resources:
  requests:
    cpu: 10m
    memory: 64Mi
  limits:
    memory: 64Mi
# Keep this at three quarters of the memory limit.
goMemoryLimit: 48MiB

# More variables, such as HTTPS_PROXY.
env: []
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
