package providers_test

import (
	"fmt"
	"net/url"

	"github.com/tokenbroker/tokenbroker/providers"
)

func ExampleLookup() {
	forgejo, _ := providers.Lookup("forgejo")
	address, _ := url.Parse("https://git.example.com")
	variables := forgejo.Variables(providers.Access{Target: "forgejo", URL: address, Token: "short-lived"})
	fmt.Println(variables["FORGEJO_HOST"], variables["FORGEJO_API_TOKEN"])
	// Output: https://git.example.com short-lived
}
