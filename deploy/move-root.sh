#!/usr/bin/env bash
# Takes a root out of one namespace, and puts its states and variables into another. Afterwards, create the
# Terraform resource there under the same name. It destroys nothing that the root manages, and it deletes no
# Secret before it has compared the copy. It stops at the first failure, and can then be run again.
# It needs kubectl and jq.
set -euo pipefail
shopt -s inherit_errexit 2> /dev/null || true

stop() {
	echo "move-root.sh: $*" >&2
	exit 1
}

[ $# -eq 3 ] && [ "$2" != "$3" ] || stop "usage: move-root.sh NAME OLD-NAMESPACE NEW-NAMESPACE"
name=$1 from=$2 to=$3
kind=terraforms.infra.contrib.fluxcd.io

old() { kubectl --namespace "$from" "$@"; }
new() { kubectl --namespace "$to" "$@"; }

resource=$(old get $kind "$name" --output json)
field() { jq --raw-output "$1 // empty" <<< "$resource"; }

# Flux would create the resource again, and it would then plan from no state.
for manager in kustomizations.kustomize helmreleases.helm; do
	label=${manager#*.}.toolkit.fluxcd.io
	owner=$(field ".metadata.labels[\"$label/name\"]")
	[ -n "$owner" ] || continue
	place=$(field ".metadata.labels[\"$label/namespace\"]")
	suspended=$(kubectl --namespace "$place" get "$manager.toolkit.fluxcd.io" "$owner" --ignore-not-found \
		--output go-template='{{ or .spec.suspend false }}')
	[ "$suspended" != false ] ||
		stop "Flux applies $name from $place/$owner. Suspend that until Git has the root in its new place"
done

twin=$(new get $kind "$name" --ignore-not-found --output name)
[ -z "$twin" ] ||
	stop "$to already has a root $name, which could write a state meanwhile. Move first, and create it then"
dependants=$(field '[.metadata.finalizers[]? | select(startswith("tf.dependency.of.")) | .[17:]] | join(", ")')
[ -z "$dependants" ] || stop "these roots depend on $name: $dependants. Move them first"
if field .spec.backendConfig.customConfiguration | grep -q '"kubernetes"'; then
	stop "$name has a kubernetes backend of its own, so only you know where its state is. Move that by hand"
fi

# The backend labels every state, of any workspace, and every part of a large one.
suffix=$(field '.spec.backendConfig.secretSuffix // .metadata.name')
selector=tfstate=true,tfstateSecretSuffix=$suffix
states=$(old get secrets --selector "$selector" --output name)
if [ -z "$states" ] && [ -n "$(field .status.lastAppliedRevision)" ] &&
	[ -z "$(field '.spec | .cloud // .backendConfig.disable // .backendConfig.customConfiguration')" ]; then
	stop "$name has been applied, but no Secret in $from has the labels $selector"
fi
others=$(old get $kind --output json | jq --arg name "$name" '[.items[] | select(.metadata.name != $name)]')
sharers=$(jq --raw-output --arg suffix "$suffix" \
	'map(select((.spec.backendConfig.secretSuffix // .metadata.name) == $suffix).metadata.name) | join(", ")' \
	<<< "$others")
[ -z "$states" ] || [ -z "$sharers" ] || stop "these roots use the state of $name too: $sharers. Remove them first"

# From here on, the root neither runs nor destroys anything when it is deleted. A plan or an apply may finish.
old patch $kind "$name" --type merge --patch '{"spec": {"suspend": true, "destroyResourcesOnDeletion": false}}'
[ "$(field '.spec.alwaysCleanupRunnerPod == false')" ] || old wait "pod/$name-tf-runner" --for delete --timeout 30m
locks=$(old get leases --selector "$selector" --output json |
	jq --raw-output '.items[] | select(.spec.holderIdentity).metadata.name')
[ -z "$locks" ] || stop "the state is locked by the Lease $locks. If nothing runs, delete that"

states=$(old get secrets --selector "$selector" --output name)
variables=$(field '.spec | (.varsFrom[]?, .backendConfigsFrom[]?) | "\(.kind | ascii_downcase)/\(.name)"' | sort -u)
namespace=$(kubectl get namespace "$to" --ignore-not-found --output name)
[ -n "$namespace" ] || kubectl create namespace "$to"
content() { "$1" get "$2" --ignore-not-found --output json | jq --sort-keys '{data, binaryData}'; }
for object in $states $variables; do
	original=$(content old "$object")
	copy=$(content new "$object")
	# An optional source of variables may be absent.
	[ -n "$original" ] || continue
	if [ -z "$copy" ]; then
		# The copy must belong to nobody, or Flux or the garbage collector would delete it.
		old get "$object" --output json | jq '
			def own: (. // {}) | with_entries(select(.key | test("fluxcd.io/|helm.sh/|last-applied") | not));
			.metadata |= {name, labels: (.labels | own), annotations: (.annotations | own)}' | new create --filename -
		copy=$(content new "$object")
	fi
	[ "$copy" = "$original" ] || stop "$to has another $object than $from. Delete the one that is out of date"
done

# The controller never finishes the deletion of a suspended resource, and has nothing to finish here.
old delete $kind "$name" --wait=false
old patch $kind "$name" --type merge --patch '{"metadata": {"finalizers": null}}' 2> /dev/null || true
old wait "$kind/$name" --for delete --timeout 1m

for object in $states; do
	original=$(content old "$object")
	[ "$(content new "$object")" = "$original" ] ||
		stop "$object changed while it was moved. Copy it to $to, and delete it in $from"
	old delete "$object"
done
old delete leases --selector "$selector"
for object in $variables; do
	if jq --exit-status --arg name "${object#*/}" 'any(.[].spec | ..; . == $name)' <<< "$others" > /dev/null; then
		echo "$object stays in $from too, since another root uses it."
	else
		old delete "$object" --ignore-not-found
	fi
done
echo "Now create $name in $to."
