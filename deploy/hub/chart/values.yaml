# No image is published. docs/sidecar.md says how to build one.
image:
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
# The hub and every runner use these. rootSecrets can put them in the roots' namespaces.
imagePullSecrets: []

# The spec of a Flux GitRepository, with the roots' code. Each root's namespace gets a copy named iac.
source: {}

# One entry for each root, under the name of its Terraform resource:
#   path       The folder with its code. Without one you write the resource yourself, with ../component.
#   targets    What its runner pod gets from the hub.
#   account    The Kanidm account that it acts as. A static target needs none.
#   namespace  The default is tofu-NAME. It must hold nothing but this root.
#   source     Replaces the source above.
#   spec       Merged into the resource. The lists in runnerPodTemplate.spec are merged by name.
roots: {}

# Secrets to create in every root's namespace, such as {iac: {stringData: {username: …, password: …}}}.
# An entry may also have a type. Fill them with a HelmRelease's valuesFrom. A root's code can read them.
rootSecrets: {}

# The tofu-controller that runs the roots. Nothing is made for it while there are none.
controller:
  namespace: flux-system
  serviceAccount: tofu-controller
  # Gives it the least rights that it works with, so that its own chart can have rbac.create=false.
  rights: true
  # Also lets it create the resources of pull requests, in the roots' namespaces.
  branchPlanner: false

# The hub's settings file, as docs/hub.md describes it. The chart fills in the ports, the
# certificate, the state, the keeper and a grant for each root. A change needs no restart.
settings:
  targets: {}
  hub:
    # The default is https://RELEASE.NAMESPACE.svc. Pods and CI jobs must all reach the hub by this address.
    url: ""
    callers:
      cluster: {kind: kubernetes}
    grants: []

# Secrets in the release's namespace that hold the tokens that you supply, and private CAs.
# Each key becomes the file /secrets/KEY, so no two may have the same key.
secrets: [tokenbroker-tokens]

# A hub with roots, a keeper, a signed target or settings.hub.state makes its own certificate, unless
# a value here is set or the Secret tokenbroker-tls exists. Any other hub reads that Secret.
tls:
  # A Secret with tls.crt and tls.key.
  secretName: ""
  certManager:
    # With a name, cert-manager fills that Secret from this issuer.
    issuerRef: {}

replicas: 2

# It listens on 443, and on the port in settings.hub.url.
service:
  type: ClusterIP
  annotations: {}
  # The default is Local if networkPolicy.callers has an ipBlock, since Cluster hides a caller's address.
  externalTrafficPolicy: ""

networkPolicy:
  enabled: true
  # The peers that may call the hub. Add an ipBlock for CI jobs outside the cluster.
  callers:
    - namespaceSelector: {}
  # The peers that may read the metrics.
  scrapers:
    - namespaceSelector: {}
  # The TCP ports that the hub may reach, besides DNS and each port that the settings or `env` name.
  # Behind a Service, such as the API server's, the pod's port counts.
  egressPorts: [443, 6443, 8443]

# A PodMonitor and alert rules, for the Prometheus Operator.
monitoring:
  enabled: false
  # The labels by which your Prometheus selects them.
  labels: {}

# On OpenShift, which chooses the IDs itself, set the three numbers to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

resources:
  requests:
    cpu: 10m
    memory: 64Mi
  # This has room for reloading the largest settings while every target is in use.
  limits:
    memory: 128Mi
# Keep this at three quarters of the memory limit.
goMemoryLimit: 96MiB

# More variables, such as HTTPS_PROXY.
env: []
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
