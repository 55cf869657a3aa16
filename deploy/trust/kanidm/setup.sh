#!/bin/sh
# Creates the accounts, groups and clients that the example roots need. Log in
# first with `kanidm login --name idm_admin`. It can be run again: what exists is
# kept, and gets the manager, members, scopes and claims below.
set -eu

# create KIND NAME [ARGUMENT...] makes an entry unless there is one of that name.
# The exit code of `kanidm` does not tell, so this reads what it prints.
# shellcheck disable=SC2086 # A kind may be two words.
create() {
	kind=$1
	shift
	exists "$kind" "$1" && return
	kanidm $kind create "$@" || true
	exists "$kind" "$1" && return
	echo "setup.sh: cannot create the $kind $1. Are you logged in, and is the name free? Accounts, groups and clients share their names." >&2
	exit 1
}

# shellcheck disable=SC2086
exists() { kanidm $1 get "$2" | grep -qxF "name: $2"; }

# account NAME DESCRIPTION makes a service account whose API tokens the hub's keeper may mint.
# Never use it for an account that can administer Kanidm: the keeper could then do so too.
account() {
	create service-account "$1" "$2" tokenbroker_managers
	kanidm service-account update "$1" --entry-managed-by tokenbroker_managers
}

# An account has only one manager, so that is a group of the keeper and idm_admin.
# The keeper can do nothing until `tokenbroker hub adopt` gives a hub its token.
create group tokenbroker_managers
kanidm group add-members tokenbroker_managers idm_admin
account tokenbroker "The keeper of the tokenbroker hub"
kanidm group add-members tokenbroker_managers tokenbroker

# An account for each root, and a group for each right.
account tofu-k8s "OpenTofu: k8s-config"
account tofu-argocd "OpenTofu: argocd-config"
# Argo CD's log names a caller by this address, and without one by a UUID.
kanidm service-account update tofu-argocd --mail tofu-argocd@example.com
account tofu-vault "OpenTofu: vault-config"
create group k8s_configmap_writers
create group argocd_admins
create group vault_writers
kanidm group add-members k8s_configmap_writers tofu-k8s
kanidm group add-members argocd_admins tofu-argocd
kanidm group add-members vault_writers tofu-vault

# A client for each audience. Its scope map decides who may get a token for it.
create "system oauth2" kubernetes Kubernetes https://kube.example.com
kanidm system oauth2 update-scope-map kubernetes k8s_configmap_writers openid groups
kanidm system oauth2 prefer-short-username kubernetes

create "system oauth2" argocd "Argo CD" https://argocd.example.com
kanidm system oauth2 add-redirect-url argocd https://argocd.example.com/auth/callback
kanidm system oauth2 update-scope-map argocd argocd_admins openid groups email
kanidm system oauth2 prefer-short-username argocd
# Not named groups: the groups scope would overwrite it.
kanidm system oauth2 update-claim-map argocd argocd_role argocd_admins admin

create "system oauth2" vault Vault https://vault.example.com
kanidm system oauth2 update-scope-map vault k8s_configmap_writers openid groups
kanidm system oauth2 update-scope-map vault vault_writers openid groups
kanidm system oauth2 prefer-short-username vault
