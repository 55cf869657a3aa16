# Each pod is scraped once in ten minutes, and is gone in between. Time starts at 0.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - interval: 10m
    input_series:
      - {series: 'tokenbroker_api_token_expiry_timestamp_seconds{namespace="n",pod="soon"}', values: 864000x6}
      - {series: 'tokenbroker_api_token_expiry_timestamp_seconds{namespace="n",pod="later"}', values: 2592000x6}
      - {series: 'tokenbroker_api_token_expiry_timestamp_seconds{namespace="n",pod="replaced"}', values: 864000 2592000x5}
      - {series: 'tokenbroker_api_token_expiry_timestamp_seconds{namespace="n",pod="over"}', values: 60x6}
      - {series: 'tokenbroker_api_token_expiry_timestamp_seconds{namespace="n",pod="made-endless"}', values: 60 Inf Inf Inf Inf Inf}
      - {series: 'tokenbroker_exchanges_total{namespace="n",pod="over",target="t",result="credential_rejected"}', values: 1x6}
      - {series: 'tokenbroker_token_expiry_timestamp_seconds{namespace="n",pod="over",target="t"}', values: 0x6}
      - {series: 'tokenbroker_exchanges_total{namespace="n",pod="mended",target="t",result="issuer_unavailable"}', values: 1x1}
      - {series: 'tokenbroker_token_expiry_timestamp_seconds{namespace="n",pod="mended",target="t"}', values: 0 0 9000x4}
    alert_rule_test:
      - alertname: TokenbrokerAPITokenExpiresSoon
        eval_time: 58m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", pod: soon}
            exp_annotations:
              summary: API token expires within 14 days
              description: The API token of n/soon expires in 9d 23h 2m 0s. Put a new one in its Secret.
      - alertname: TokenbrokerAPITokenExpired
        eval_time: 58m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", pod: over}
            exp_annotations:
              summary: API token has expired
              description: The API token of n/over has expired. Put a new one in its Secret.
      - alertname: TokenbrokerNoToken
        eval_time: 58m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", pod: over, target: t, result: credential_rejected}
            exp_annotations:
              summary: A target has no token
              description: "n/over has no token for t: credential_rejected. The status of its Terraform resource has the cure."
