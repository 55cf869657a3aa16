package providers_test

import (
	"fmt"

	"github.com/tokenbroker/tokenbroker/providers"
)

func ExampleLookup() {
	forgejo, _ := providers.Lookup("forgejo")
	access := providers.Access{Token: "short-lived"}
	access.URL = "https://git.example.com"
	variables := forgejo.Variables(access)
	fmt.Println(variables["FORGEJO_HOST"], variables["FORGEJO_API_TOKEN"])
	// Output: https://git.example.com short-lived
}
