VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS = linux_amd64 linux_arm64 darwin_amd64 darwin_arm64
E2E_TOOLS ?= $(HOME)/.cache/tokenbroker/tools
GOLANGCI_LINT = $(firstword $(wildcard $(E2E_TOOLS)/bin/golangci-lint) golangci-lint)
HELM = $(firstword $(wildcard $(E2E_TOOLS)/bin/helm) helm)
SHA256SUM = $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

.PHONY: test race lint tools e2e bench dist dist-check

test:
	go test ./...

# With more than one processor, Go 1.26's detector can crash when two timers of a synctest bubble fire at once.
race:
	go test -race -cpu 1 ./...

lint: tools
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt on: $$unformatted"; exit 1; }
	go vet ./...
	$(GOLANGCI_LINT) run ./...
	cd e2e && go vet ./... && $(GOLANGCI_LINT) run ./...

tools:
	e2e/install-tools

# One package at a time: each starts real servers.
e2e: tools
	cd e2e && go test -p 1 -count=1 -timeout 60m ./...

bench: tools
	cd e2e && go test -run '^$$' -bench . -benchtime 1x -timeout 60m ./bench

# A release's chart has the release's version. Any other build keeps the one in Chart.yaml.
CHART_VERSION = $(shell echo '$(VERSION)' | sed -nE 's/^v([0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?)$$/--version \1/p')

dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		name=tokenbroker_$(VERSION)_$$platform; \
		CGO_ENABLED=0 GOOS=$${platform%_*} GOARCH=$${platform#*_} \
			go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o dist/$$name/tokenbroker ./cmd/tokenbroker; \
		cp -R README.md CHANGELOG.md docs deploy dist/$$name/; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	$(HELM) package deploy/hub/chart --destination dist --app-version '$(VERSION)' $(CHART_VERSION)
	cd dist && $(SHA256SUM) *.tar.gz *.tgz > SHA256SUMS

# Renders the packaged chart. Then unpacks this machine's archive outside the checkout, and runs it there.
dist-check: dist
	cd dist && $(SHA256SUM) --check SHA256SUMS
	sed '1,/^  values:/d' deploy/hub/release.yaml | $(HELM) template tokenbroker dist/*.tgz --values - | grep -c '/tokenbroker:$(VERSION)'
	set -e; name=tokenbroker_$(VERSION)_$$(go env GOOS)_$$(go env GOARCH); \
	unpacked=$$(mktemp -d); trap 'rm -r "$$unpacked"' EXIT; \
	tar -C "$$unpacked" -xzf dist/$$name.tar.gz; \
	cd "$$unpacked/$$name"; \
	./tokenbroker version | grep -F '$(VERSION)'; \
	./tokenbroker demo
