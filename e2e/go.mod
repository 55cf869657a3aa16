module github.com/tokenbroker/tokenbroker/e2e

go 1.26.0

require github.com/tokenbroker/tokenbroker v0.0.0

require github.com/go-jose/go-jose/v4 v4.1.9 // indirect

replace github.com/tokenbroker/tokenbroker => ../
