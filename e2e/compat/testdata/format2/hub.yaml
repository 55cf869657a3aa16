issuer_url: https://idm.example.com
metrics_addr: ":9090"
targets:
  kubernetes:
    url: https://kube.example.com:6443
    subject_token_file: /secrets/tofu-k8s.token
  argocd:
    url: https://argocd.example.com
    subject_token_file: /secrets/tofu-argocd.token
    require_claims: {argocd_role: admin}
    proxy_addr: 127.0.0.1:8701
  forgejo:
    url: https://git.example.com
    static_token_file: /secrets/forgejo.token
    proxy_addr: 127.0.0.1:8702
hub:
  url: https://tokenbroker.tokenbroker.svc
  tls_cert_file: /tls/tls.crt
  tls_key_file: /tls/tls.key
  callers:
    cluster: {kind: kubernetes}
    forge: {kind: oidc, issuer_url: "https://git.example.com/api/actions"}
  grants:
    - caller: cluster
      match: {namespace: iac, service_account: k8s-config}
      targets: [kubernetes, forgejo]
    - name: deploy
      caller: forge
      match: {repository_id: "42", ref: refs/heads/master, event_name: push}
      targets: [argocd]
