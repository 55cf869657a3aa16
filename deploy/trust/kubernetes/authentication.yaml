# A file for kube-apiserver's --authentication-config, not an object to apply.
apiVersion: apiserver.config.k8s.io/v1
kind: AuthenticationConfiguration
jwt:
  - issuer:
      # Each Kanidm client is an issuer of its own. For a private CA, add
      # certificateAuthority with its PEM text.
      url: https://idm.example.com/oauth2/openid/kubernetes
      audiences: [kubernetes]
    claimMappings:
      # The prefix keeps a Kanidm name from passing for one of the cluster's own.
      username:
        claim: preferred_username
        prefix: "kanidm:"
      groups:
        claim: groups
        prefix: "kanidm:"
