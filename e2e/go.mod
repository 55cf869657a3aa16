module github.com/tokenbroker/tokenbroker/e2e

go 1.26.0

require github.com/tokenbroker/tokenbroker v0.0.0

require (
	github.com/coreos/go-oidc/v3 v3.22.0 // indirect
	github.com/go-jose/go-jose/v4 v4.1.9 // indirect
	go.yaml.in/yaml/v4 v4.0.0 // indirect
	golang.org/x/oauth2 v0.38.0 // indirect
)

replace github.com/tokenbroker/tokenbroker => ../
