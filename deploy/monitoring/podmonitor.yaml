apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tokenbroker
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      tokenbroker/metrics: "true"
  podMetricsEndpoints:
    - port: broker-metrics
      # A runner pod lives for one reconcile.
      interval: 5s
      relabelings:
        # A root's pods share a name but not an address. With the name as the
        # instance they make one series, so a new value replaces the old one.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
