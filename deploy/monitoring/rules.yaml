# Most of the time no runner pod exists, so each rule looks back. Counters start
# again with each pod, often before the first scrape, so no rule uses rate().
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tokenbroker
spec:
  groups:
    - name: tokenbroker
      rules:
        - alert: TokenbrokerAPITokenExpiresSoon
          expr: (last_over_time(tokenbroker_api_token_expiry_timestamp_seconds[1d]) - time() > 0) < 14 * 86400
          labels:
            severity: warning
          annotations:
            summary: API token expires within 14 days
            description: >-
              The API token of {{ $labels.namespace }}/{{ $labels.pod }} expires in
              {{ $value | humanizeDuration }}. Put a new one in its Secret.
        - alert: TokenbrokerAPITokenExpired
          expr: last_over_time(tokenbroker_api_token_expiry_timestamp_seconds[1d]) - time() <= 0
          labels:
            severity: critical
          annotations:
            summary: API token has expired
            description: >-
              The API token of {{ $labels.namespace }}/{{ $labels.pod }} has expired.
              Put a new one in its Secret.
        - alert: TokenbrokerNoToken
          expr: |
            max by (namespace, pod, target, result) (max_over_time(tokenbroker_exchanges_total{result!="success"}[1h])) > 0
            and on (namespace, pod, target)
            last_over_time(tokenbroker_token_expiry_timestamp_seconds[1h]) == 0
          for: 15m
          labels:
            severity: critical
          annotations:
            summary: A target has no token
            description: >-
              {{ $labels.namespace }}/{{ $labels.pod }} has no token for {{ $labels.target }}:
              {{ $labels.result }}. The status of its Terraform resource has the cure.
