package providers

// AWS's clients need no provider: a generic target's own variables point them at its token file.
const webIdentityVariable = "AWS_WEB_IDENTITY_TOKEN_FILE"

// ReadsTokenFrom reports whether a block is a state backend that finds its credential through a variable.
func (b Block) ReadsTokenFrom(variable string) bool {
	return b.Kind == BackendBlock && b.Type == "s3" && variable == webIdentityVariable && !b.sets("access_key", "profile")
}

// webIdentityRivals finds the keys that those clients prefer to a token file.
func webIdentityRivals(a Access, c Call) (conflicts []Conflict) {
	if a.TokenFile == "" || c.Environment[webIdentityVariable] != a.TokenFile {
		return nil
	}
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY"} {
		if c.Environment[name] != "" {
			conflicts = append(conflicts, Overridden(name, a.Target))
		}
	}
	return conflicts
}
