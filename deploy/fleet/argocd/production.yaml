# This Secret holds no credential, so it may live in git.
apiVersion: v1
kind: Secret
metadata:
  name: cluster-production
  labels:
    argocd.argoproj.io/secret-type: cluster
stringData:
  name: production
  server: https://production.example.com:6443
  # For a private CA, put its PEM text in base64 into tlsClientConfig as caData.
  config: |
    {
      "execProviderConfig": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "/run/tokenbroker/bin/tokenbroker",
        "args": ["exec-credential", "production", "--dir", "/run/tokenbroker", "--socket-only"],
        "provideClusterInfo": true
      },
      "tlsClientConfig": {}
    }
