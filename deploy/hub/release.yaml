# Copy this file into your Flux repository, and put in your addresses. chart/values.yaml lists every value.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: tokenbroker, namespace: flux-system}
# The tag chooses both the chart and the image.
spec: {interval: 1h, url: https://git.example.com/infra/tokenbroker.git, ref: {tag: v0.2.0}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: tokenbroker, namespace: flux-system}
spec:
  interval: 10m
  releaseName: tokenbroker
  targetNamespace: tokenbroker
  storageNamespace: tokenbroker
  install: {createNamespace: true}
  # This waits for the hub and not for the roots, so a failing plan fails no upgrade.
  waitStrategy: {name: legacy}
  chart:
    spec:
      chart: ./deploy/hub/chart
      reconcileStrategy: Revision
      sourceRef: {kind: GitRepository, name: tokenbroker}
  values:
    image: {repository: registry.example.com/tokenbroker}
    source: {url: https://git.example.com/infra/iac.git, ref: {branch: master}}
    settings:
      issuer_url: https://idm.example.com
      targets:
        kubernetes: {url: https://kubernetes.default.svc, ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
        argocd: {url: https://argocd.example.com, scopes: [openid, groups, email], require_claims: {argocd_role: admin}}
        vault: {url: https://vault.example.com, vault_role: vault-config}
        forgejo: {url: https://git.example.com, static_token_file: /secrets/forgejo.token}
        kanidm: {url: https://idm.example.com, static_token_file: /secrets/tofu-kanidm.token}
    roots:
      k8s-config:
        path: ./k8s
        account: tofu-k8s
        targets: [kubernetes]
        spec: {approvePlan: auto, vars: [{name: greeting, value: hello}]}
      argocd-config:
        path: ./argocd
        account: tofu-argocd
        targets: [argocd]
        spec: {approvePlan: auto, vars: [{name: project, value: team}]}
      vault-config:
        path: ./vault
        account: tofu-vault
        targets: [vault]
        spec: {approvePlan: auto, vars: [{name: greeting, value: hello}]}
      forgejo-config:
        path: ./forgejo
        targets: [forgejo]
        spec: {approvePlan: auto, vars: [{name: repository, value: team}]}
      kanidm-config:
        path: ./kanidm
        targets: [kanidm]
        spec: {approvePlan: auto, vars: [{name: group, value: team}]}
