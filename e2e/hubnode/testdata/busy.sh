# A root's code asks the hub without pause, until the test says stop. Each request leaves a line in /tmp.
set -eu

# A broker with a new home has nothing in its cache, so it must ask the hub.
new_token() {
	home=$(mktemp -d)
	env -i HOME="$home" TOKENBROKER_DIR="$home/broker" TOKENBROKER_ISSUER_KIND=hub TOKENBROKER_TARGETS=kubernetes \
		TOKENBROKER_ISSUER_URL=https://tokenbroker.tokenbroker.svc TOKENBROKER_ISSUER_CA_FILE=/hub/ca.crt \
		TOKENBROKER_SUBJECT_TOKEN_FILE=/hub/token /run/tokenbroker/bin/tokenbroker token kubernetes
}
proxied() { wget -q -O - --header "Authorization: token $FORGEJO_API_TOKEN" "$FORGEJO_HOST/api/v1/version"; }
repeat() {
	until [ -e /tmp/stop ]; do
		if said=$($1 2>&1 > /dev/null); then echo ok; else echo "failed: $said"; fi >> "/tmp/$1.log"
		sleep 0.1
	done
}

cp /hub/token /tmp/pod-token
repeat proxied &
repeat new_token
wait
