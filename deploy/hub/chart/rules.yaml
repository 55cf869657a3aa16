# The job is the PodMonitor's namespace and name, which the chart fills in.
# A counter first appears with the value 1, which increase() misses, so the
# rules on requests also look for series that are new.
groups:
  - name: tokenbroker-hub
    rules:
      - alert: TokenbrokerHubDown
        expr: absent(up{job="tokenbroker/tokenbroker"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of the hub is up, so every plan fails.
      - alert: TokenbrokerHubSettingsInvalid
        expr: min by (job) (tokenbroker_hub_settings_valid{job="tokenbroker/tokenbroker"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The hub cannot load its settings or certificate, so a removed grant may still hold. Its log has the cause.
      - alert: TokenbrokerHubCertificateExpiresSoon
        expr: min by (job) (tokenbroker_hub_certificate_expiry_timestamp_seconds{job="tokenbroker/tokenbroker"}) - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: The hub's certificate has less than 7 days left.
      - alert: TokenbrokerHubAPITokenExpiresSoon
        expr: min by (job, target) (tokenbroker_api_token_expiry_timestamp_seconds{job="tokenbroker/tokenbroker"}) - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: The API token of {{ $labels.target }} has less than 14 days left. Put a new one in its Secret.
      - alert: TokenbrokerHubFailsCallers
        expr: |
          count by (job, target, result) (
            increase(tokenbroker_hub_requests_total{job="tokenbroker/tokenbroker", result=~".*_unavailable"}[10m]) > 0
            or (tokenbroker_hub_requests_total{job="tokenbroker/tokenbroker", result=~".*_unavailable"} > 0
              unless tokenbroker_hub_requests_total offset 10m))
        labels: {severity: critical}
        annotations:
          summary: Requests to the hub ended with {{ $labels.result }}. Its audit lines have the cause.
      - alert: TokenbrokerHubRefusesCallers
        expr: |
          count by (job, caller, result) (
            increase(tokenbroker_hub_requests_total{job="tokenbroker/tokenbroker", result=~"denied|throttled"}[15m]) > 0
            or (tokenbroker_hub_requests_total{job="tokenbroker/tokenbroker", result=~"denied|throttled"} > 0
              unless tokenbroker_hub_requests_total offset 15m))
        labels: {severity: warning}
        annotations:
          summary: The hub has {{ $labels.result }} callers. Its audit lines say who asked.
      - alert: TokenbrokerHubStateUnreadable
        expr: min by (job) (tokenbroker_hub_state_readable{job="tokenbroker/tokenbroker"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The hub serves from memory. It rotates nothing, and a new replica cannot serve. `tokenbroker doctor` has the cause.
      - alert: TokenbrokerHubSigningKeyOverdue
        expr: |
          min by (job) (tokenbroker_hub_next_signing_key_timestamp_seconds{job="tokenbroker/tokenbroker"}) - time() < -3600
          or max by (job) (tokenbroker_hub_next_signing_key_timestamp_seconds{job="tokenbroker/tokenbroker"}) - time() > 11 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The signing keys do not rotate. The hub cannot save its state, or a fast clock dated all its keys.
      - alert: TokenbrokerHubAuthorityExpiresSoon
        expr: min by (job) (tokenbroker_hub_authority_expiry_timestamp_seconds{job="tokenbroker/tokenbroker"} > 0) - time() < 90 * 86400
        labels: {severity: warning}
        annotations:
          summary: The hub changes to its next CA within 60 days. Renew any copy of ca.crt that you made by hand.
      - alert: TokenbrokerKeeperFails
        expr: sum by (job, account) (increase(tokenbroker_keeper_results_total{job="tokenbroker/tokenbroker", result="failed"}[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The keeper keeps failing to get an API token for {{ $labels.account }}. `tokenbroker doctor` has the cure.
      - alert: TokenbrokerKeeperTokenExpiresSoon
        expr: max by (job) (tokenbroker_keeper_token_expiry_timestamp_seconds{job="tokenbroker/tokenbroker"} > 0) - time() < 14 * 86400
        labels: {severity: critical}
        annotations:
          summary: The keeper's token was not rotated, and has less than 14 days left. After that, only `tokenbroker hub adopt` helps.
