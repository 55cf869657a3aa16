# The example values of the chart's version 0.1.0. Users have values like these, so never edit this file.
image: {repository: registry.example.com/tokenbroker, tag: v1}
settings:
  issuer_url: https://idm.example.com
  targets:
    kubernetes:
      url: https://kubernetes.default.svc
      ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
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
    grants:
      - caller: cluster
        match: {namespace: tofu-k8s, service_account: tf-runner}
        targets: [kubernetes]
      - caller: cluster
        match: {namespace: tofu-argocd, service_account: tf-runner}
        targets: [argocd]
      - caller: cluster
        match: {namespace: tofu-forgejo, service_account: tf-runner}
        targets: [forgejo]
