# Time starts at 0.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy hub with one replica down, old failures, and a sidecar beside it
    interval: 1m
    input_series:
      - {series: 'up{job="auth/hub",pod="a"}', values: 1x30}
      - {series: 'up{job="auth/hub",pod="b"}', values: 0x30}
      - {series: 'tokenbroker_hub_settings_valid{job="auth/hub",pod="a"}', values: 1x27 0x2}
      - {series: 'tokenbroker_hub_certificate_expiry_timestamp_seconds{job="auth/hub",pod="a"}', values: 864000x30}
      - {series: 'tokenbroker_api_token_expiry_timestamp_seconds{job="auth/hub",pod="a",target="t"}', values: 2592000x30}
      - {series: 'tokenbroker_api_token_expiry_timestamp_seconds{job="sidecars",target="t"}', values: 60x30}
      - {series: 'tokenbroker_hub_requests_total{job="auth/hub",pod="a",result="granted"}', values: 1+1x30}
      - {series: 'tokenbroker_hub_requests_total{job="auth/hub",pod="a",result="denied"}', values: 3x30}
      - {series: 'tokenbroker_hub_requests_total{job="auth/hub",pod="a",result="target_unavailable"}', values: 3x30}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: []}

  - name: a hub with every trouble
    interval: 1m
    input_series:
      - {series: 'up{job="auth/hub",pod="a"}', values: 1x20 0x9}
      - {series: 'tokenbroker_hub_settings_valid{job="auth/hub",pod="a"}', values: 0x30}
      - {series: 'tokenbroker_hub_settings_valid{job="auth/hub",pod="b"}', values: 1x30}
      - {series: 'tokenbroker_hub_certificate_expiry_timestamp_seconds{job="auth/hub",pod="a"}', values: 86400x30}
      - {series: 'tokenbroker_api_token_expiry_timestamp_seconds{job="auth/hub",pod="a",target="t"}', values: 60x30}
      - {series: 'tokenbroker_api_token_expiry_timestamp_seconds{job="auth/hub",pod="b",target="t"}', values: 60x30}
      # Of each pair, one is a counter's first appearance, and the other its growth.
      - {series: 'tokenbroker_hub_requests_total{job="auth/hub",target="t",result="target_unavailable"}', values: _x25 1x5}
      - {series: 'tokenbroker_hub_requests_total{job="auth/hub",result="caller_unavailable"}', values: 1+1x30}
      - {series: 'tokenbroker_hub_requests_total{job="auth/hub",caller="ci",result="denied"}', values: _x25 1x5}
      - {series: 'tokenbroker_hub_requests_total{job="auth/hub",result="throttled"}', values: 1+1x30}
    promql_expr_test:
      - expr: count by (alertname, target, result) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {value: 1, labels: '{alertname="TokenbrokerHubDown"}'}
          - {value: 1, labels: '{alertname="TokenbrokerHubSettingsInvalid"}'}
          - {value: 1, labels: '{alertname="TokenbrokerHubCertificateExpiresSoon"}'}
          - {value: 1, labels: '{alertname="TokenbrokerHubAPITokenExpiresSoon",target="t"}'}
          - {value: 1, labels: '{alertname="TokenbrokerHubFailsCallers",target="t",result="target_unavailable"}'}
          - {value: 1, labels: '{alertname="TokenbrokerHubFailsCallers",result="caller_unavailable"}'}
          - {value: 1, labels: '{alertname="TokenbrokerHubRefusesCallers",result="denied"}'}
          - {value: 1, labels: '{alertname="TokenbrokerHubRefusesCallers",result="throttled"}'}
    alert_rule_test:
      - alertname: TokenbrokerHubAPITokenExpiresSoon
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: auth/hub, target: t}
            exp_annotations:
              summary: The API token of t has less than 14 days left. Put a new one in its Secret.

  - name: a keeper that is well, after one failure and a short loss of the state, and a replica with no keeper
    interval: 1m
    input_series:
      - {series: 'up{job="auth/hub",pod="a"}', values: 1x40}
      - {series: 'tokenbroker_hub_state_readable{job="auth/hub",pod="a"}', values: 1x34 0x5}
      - {series: 'tokenbroker_keeper_results_total{job="auth/hub",account="a",result="minted"}', values: 1+1x40}
      - {series: 'tokenbroker_keeper_results_total{job="auth/hub",account="a",result="failed"}', values: 1x29 2x10}
      - {series: 'tokenbroker_keeper_token_expiry_timestamp_seconds{job="auth/hub",pod="a"}', values: 2592000x40}
      - {series: 'tokenbroker_keeper_token_expiry_timestamp_seconds{job="auth/hub",pod="b"}', values: 0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 40m, exp_samples: []}

  - name: a keeper that cannot rotate
    interval: 1m
    input_series:
      - {series: 'up{job="auth/hub",pod="a"}', values: 1x40}
      - {series: 'tokenbroker_hub_state_readable{job="auth/hub",pod="a"}', values: 0x40}
      - {series: 'tokenbroker_hub_state_readable{job="auth/hub",pod="b"}', values: 1x40}
      - {series: 'tokenbroker_keeper_results_total{job="auth/hub",account="tokenbroker",result="failed"}', values: 1+1x40}
      - {series: 'tokenbroker_keeper_token_expiry_timestamp_seconds{job="auth/hub",pod="a"}', values: 864000x40}
    promql_expr_test:
      - expr: count by (alertname, account) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{alertname="TokenbrokerHubStateUnreadable"}'}
          - {value: 1, labels: '{alertname="TokenbrokerKeeperFails",account="tokenbroker"}'}
          - {value: 1, labels: '{alertname="TokenbrokerKeeperTokenExpiresSoon"}'}

  - name: keys that are well, a key that has just become due, and a replica with a certificate from files
    interval: 1m
    input_series:
      - {series: 'up{job="auth/hub",pod="a"}', values: 1x90}
      - {series: 'tokenbroker_hub_next_signing_key_timestamp_seconds{job="auth/hub",pod="a"}', values: 3000x90}
      - {series: 'tokenbroker_hub_authority_expiry_timestamp_seconds{job="auth/hub",pod="a"}', values: 8640000x90}
      - {series: 'tokenbroker_hub_authority_expiry_timestamp_seconds{job="auth/hub",pod="b"}', values: 0x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 90m, exp_samples: []}

  - name: a signing key that is overdue, and a CA near its end
    interval: 1m
    input_series:
      - {series: 'up{job="auth/hub",pod="a"}', values: 1x90}
      - {series: 'tokenbroker_hub_next_signing_key_timestamp_seconds{job="auth/hub",pod="a"}', values: 60x90}
      - {series: 'tokenbroker_hub_authority_expiry_timestamp_seconds{job="auth/hub",pod="a"}', values: 6912000x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {value: 1, labels: '{alertname="TokenbrokerHubSigningKeyOverdue"}'}
          - {value: 1, labels: '{alertname="TokenbrokerHubAuthorityExpiresSoon"}'}

  - name: a signing key that a fast clock made
    interval: 1m
    input_series:
      - {series: 'up{job="auth/hub",pod="a"}', values: 1x20}
      - {series: 'tokenbroker_hub_next_signing_key_timestamp_seconds{job="auth/hub",pod="a"}', values: 2592000x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1, labels: '{alertname="TokenbrokerHubSigningKeyOverdue"}'}]
