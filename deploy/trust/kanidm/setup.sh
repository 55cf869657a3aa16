#!/bin/sh
# Creates the accounts, groups and clients that the example roots need. Log in
# first with `kanidm login --name idm_admin`. Leave out what you already have.
set -eu

# An account for each root, and a group for each right.
kanidm service-account create tofu-k8s "OpenTofu: k8s-config" idm_admin
kanidm service-account create tofu-argocd "OpenTofu: argocd-config" idm_admin
kanidm group create k8s_configmap_writers
kanidm group create argocd_admins
kanidm group add-members k8s_configmap_writers tofu-k8s
kanidm group add-members argocd_admins tofu-argocd

# A client for each audience. Its scope map decides who may get a token for it.
kanidm system oauth2 create kubernetes Kubernetes https://kube.example.com
kanidm system oauth2 update-scope-map kubernetes k8s_configmap_writers openid groups
kanidm system oauth2 prefer-short-username kubernetes

kanidm system oauth2 create argocd "Argo CD" https://argocd.example.com
kanidm system oauth2 add-redirect-url argocd https://argocd.example.com/auth/callback
kanidm system oauth2 update-scope-map argocd argocd_admins openid groups
kanidm system oauth2 prefer-short-username argocd
# Not named groups: the groups scope would overwrite it.
kanidm system oauth2 update-claim-map argocd argocd_role argocd_admins admin

kanidm system oauth2 create vault Vault https://vault.example.com
kanidm system oauth2 update-scope-map vault k8s_configmap_writers openid groups
kanidm system oauth2 prefer-short-username vault
