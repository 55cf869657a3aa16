.PHONY: e2e

# One package at a time: each starts real servers.
e2e:
	e2e/install-tools
	cd e2e && go test -p 1 -count=1 -timeout 20m $$(go list ./... | grep -v '/e2e/bench$$')
