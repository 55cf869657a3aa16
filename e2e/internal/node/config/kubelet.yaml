apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 10.99.0.1
authentication:
  x509: {clientCAFile: $DIR/ca.pem}
# Only the API server has a certificate of that CA.
authorization: {mode: AlwaysAllow}
clusterDNS: [10.99.0.10]
clusterDomain: cluster.local
resolvConf: ""
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# The kubelet must neither change the machine nor judge it.
protectKernelDefaults: true
oomScoreAdj: 0
volumePluginDir: /var/lib/kubelet/volume-plugins
failSwapOn: false
failCgroupV1: false
evictionHard: {memory.available: 0%}
imageGCHighThresholdPercent: 100
