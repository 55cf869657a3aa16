issuer_url: https://127.0.0.1:1
issuer_ca_file: issuer-ca.pem
subject_token_file: api-token
targets:
  kubernetes:
    url: https://127.0.0.1:2
    ca_file: ca.pem
    require_claims: {preferred_username: tofu-k8s}
  proxied:
    provider: kubernetes
    audience: kubernetes
    url: https://127.0.0.1:2
    ca_file: ca.pem
    proxy_addr: 127.0.0.1:18703
  argocd:
    url: https://argocd.example.com
  forgejo:
    url: https://git.example.com
    static_token_file: forgejo.token
