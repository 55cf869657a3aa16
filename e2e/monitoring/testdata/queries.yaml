# Ten days of a hub, whose first pod is replaced on day 5. The test puts each query in place of its title.
evaluation_interval: 1h
tests:
  - interval: 1h
    input_series:
      # Used on day 4, at a pod that is gone.
      - series: tokenbroker_hub_last_use_timestamp_seconds{job="hub", pod="a", grant="forgejo-config", target="forgejo"}
        values: _x96 345600x24
      # Used at both pods.
      - series: tokenbroker_hub_last_use_timestamp_seconds{job="hub", pod="a", grant="k8s-config", account="tofu-k8s", target="kubernetes"}
        values: 0+3600x120
      - series: tokenbroker_hub_last_use_timestamp_seconds{job="hub", pod="b", grant="k8s-config", account="tofu-k8s", target="kubernetes"}
        values: _x120 432000+3600x120
      # Used on day 1, and still exported within the week.
      - series: tokenbroker_hub_last_use_timestamp_seconds{job="hub", pod="a", grant="old", target="argocd"}
        values: _x24 86400x96
      - series: tokenbroker_hub_settings_valid{job="hub", pod="b"}
        values: 1x240
      - series: tokenbroker_hub_settings_valid{job="hub", pod="c"}
        values: 0x240
      - series: tokenbroker_hub_certificate_expiry_timestamp_seconds{job="hub", pod="b"}
        values: 964000x240
      - series: tokenbroker_keeper_token_expiry_timestamp_seconds{job="hub", pod="b"}
        values: 1064000x240
      - series: tokenbroker_keeper_token_expiry_timestamp_seconds{job="hub", pod="c"}
        values: 0x240
      - series: tokenbroker_api_token_expiry_timestamp_seconds{job="hub", target="argocd/legacy"}
        values: 1164000x240
      - series: tokenbroker_api_token_expiry_timestamp_seconds{job="sidecars", target="argocd"}
        values: 1x240
      - series: tokenbroker_hub_requests_total{job="hub", target="kubernetes", account="tofu-k8s", result="granted"}
        values: 0+7200x240
      - series: tokenbroker_hub_requests_total{job="hub", target="kubernetes", result="denied"}
        values: 0+3600x240
      - series: tokenbroker_exchanges_total{job="hub", target="kubernetes/tofu-k8s", result="success"}
        values: 0+900x240
    promql_expr_test:
      - expr: The guide
        eval_time: 10d
        exp_samples:
          - {labels: '{grant="forgejo-config", target="forgejo"}', value: 345600}
          - {labels: '{grant="k8s-config", account="tofu-k8s", target="kubernetes"}', value: 864000}
      - expr: Who used what
        eval_time: 10d
        exp_samples:
          - {labels: '{grant="forgejo-config", target="forgejo"}', value: 345600000}
          - {labels: '{grant="k8s-config", account="tofu-k8s", target="kubernetes"}', value: 864000000}
      - expr: Settings valid
        eval_time: 10d
        exp_samples: [{labels: "{}", value: 0}]
      - expr: Certificate expires in
        eval_time: 10d
        exp_samples: [{labels: "{}", value: 100000}]
      - expr: Keeper's token expires in
        eval_time: 10d
        exp_samples: [{labels: "{}", value: 200000}]
      - expr: First supplied API token expires in
        eval_time: 10d
        exp_samples: [{labels: "{}", value: 300000}]
      - expr: Requests granted
        eval_time: 10d
        exp_samples: [{labels: '{account="tofu-k8s", target="kubernetes"}', value: 2}]
      - expr: Requests refused
        eval_time: 10d
        exp_samples: [{labels: '{result="denied"}', value: 1}]
      - expr: Exchanges an hour
        eval_time: 10d
        exp_samples: [{labels: '{result="success"}', value: 900}]
