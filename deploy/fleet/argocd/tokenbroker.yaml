issuer_url: https://idm.example.com
subject_token_file: /var/run/secrets/tokenbroker/token
targets:
  production:
    provider: kubernetes
    url: https://production.example.com:6443
