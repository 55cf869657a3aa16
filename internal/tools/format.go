package tools

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// A Format writes the variables for whatever reads the output of `env`.
type Format func(out io.Writer, setUp SetUp) error

// FormatNames lists the values of --format.
func FormatNames() []string { return []string{"sh", "fish", "dotenv", "json", "github"} }

// ChooseFormat returns the format with a name. githubEnv is the value of GITHUB_ENV.
func ChooseFormat(name, githubEnv string) (Format, error) {
	switch name {
	case "sh":
		return eachLine(func(name, value string) string { return "export " + name + "=" + shellQuote(value) }), nil
	case "fish":
		return eachLine(func(name, value string) string { return "set -gx " + name + " " + fishQuote(value) + ";" }), nil
	case "dotenv":
		return eachLine(func(name, value string) string { return name + "=" + dotenvQuote(value) }), nil
	case "json":
		return writeJSON, nil
	case "github":
		if githubEnv == "" {
			return nil, fault.Usage("--format github needs GITHUB_ENV, which is not set", "use it in a step of GitHub or Forgejo Actions, or choose another format")
		}
		return func(out io.Writer, setUp SetUp) error { return writeForActions(out, githubEnv, setUp) }, nil
	}
	return nil, fault.Usage("--format is not a format that env knows", "use one of "+strings.Join(FormatNames(), ", "))
}

func eachLine(line func(name, value string) string) Format {
	return func(out io.Writer, setUp SetUp) error {
		var lines strings.Builder
		for _, name := range slices.Sorted(maps.Keys(setUp.Variables)) {
			lines.WriteString(line(name, setUp.Variables[name]) + "\n")
		}
		_, err := io.WriteString(out, lines.String())
		return err
	}
}

func shellQuote(s string) string { return `'` + strings.ReplaceAll(s, `'`, `'\''`) + `'` }

func fishQuote(s string) string {
	return `'` + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(s) + `'`
}

// dotenvQuote quotes as little as it can, because readers of .env files differ
// over escapes, and `docker run --env-file` knows no quotes at all.
func dotenvQuote(s string) string {
	switch {
	case !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > 'z' || strings.ContainsRune("\"#$&'();<>\\`", r) }):
		return s
	case !strings.ContainsAny(s, "'\\\r\n"):
		return `'` + s + `'`
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`", "\n", `\n`, "\r", `\r`).Replace(s) + `"`
}

func writeJSON(out io.Writer, setUp SetUp) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(setUp.Variables)
}

// writeForActions masks the tokens first, since the runner logs each later step's variables.
func writeForActions(out io.Writer, githubEnv string, setUp SetUp) error {
	file, err := os.OpenFile(githubEnv, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return fault.Usage("cannot write to GITHUB_ENV: "+err.Error(), "run this in the job's own container, as the runner's user")
	}
	values := strings.Join(slices.Collect(maps.Values(setUp.Variables)), "\n")
	for _, token := range setUp.Tokens {
		// A token that no variable holds is not printed even here.
		if !strings.Contains(values, token) {
			continue
		}
		if _, err := fmt.Fprintf(out, "::add-mask::%s\n", strings.ReplaceAll(token, "%", "%25")); err != nil {
			return errors.Join(err, file.Close())
		}
	}
	// No value can hold a random delimiter, so none can end early and set another variable.
	delimiter := "tokenbroker_" + rand.Text()
	write := eachLine(func(name, value string) string { return name + "<<" + delimiter + "\n" + value + "\n" + delimiter })
	return errors.Join(write(file, setUp), file.Close())
}
