package variables

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// Formats lists the values of --format.
var Formats = []string{"sh", "fish", "dotenv", "json", "github"}

// CheckFormat says whether Write can use a format, before any token is asked for.
func CheckFormat(format string) error {
	if !slices.Contains(Formats, format) {
		return fault.Usage("--format is not a format that env knows", "use one of "+strings.Join(Formats, ", "))
	}
	if format == "github" && os.Getenv("GITHUB_ENV") == "" {
		return fault.Usage("--format github needs GITHUB_ENV, which is not set",
			"use it in a step of GitHub or Forgejo Actions, or choose another format")
	}
	return nil
}

// Write hands the variables to whatever reads the output of `env`. secrets are those that they may hold.
func (e Environment) Write(out io.Writer, format string, secrets []string) error {
	var content []byte
	switch format {
	case "github":
		return e.writeForActions(out, secrets)
	case "json":
		content, _ = json.MarshalIndent(e, "", "  ")
		content = append(content, '\n')
	case "dotenv":
		delete(e, "PATH") // Such a file is often for a container, which has a PATH of its own.
		content = e.lines("%s=%s\n", dotenvQuote)
	case "fish":
		content = e.lines("set -gx %s '%s';\n", strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace)
	default:
		content = e.lines("export %s='%s'\n", strings.NewReplacer(`'`, `'\''`).Replace)
	}
	_, err := out.Write(content)
	return err
}

// lines puts each name and its escaped value into a pattern.
func (e Environment) lines(pattern string, escape func(string) string) (lines []byte) {
	for name, value := range e.Sorted {
		lines = fmt.Appendf(lines, pattern, name, escape(value))
	}
	return lines
}

var plainValue = regexp.MustCompile(`^[\w!%*+,./:=?@[\]^-]*$`)

// dotenvQuote quotes as little as it can, because readers of .env files differ
// over escapes, and `docker run --env-file` knows no quotes at all.
func dotenvQuote(s string) string {
	switch {
	case plainValue.MatchString(s):
		return s
	case !strings.ContainsAny(s, "'\\\r\n"):
		return `'` + s + `'`
	}
	escapes := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`", "\n", `\n`, "\r", `\r`)
	return `"` + escapes.Replace(s) + `"`
}

// writeForActions masks the secrets first, since the runner logs each later step's variables.
func (e Environment) writeForActions(out io.Writer, secrets []string) error {
	values := strings.Join(e.List(), "\n")
	for _, secret := range secrets {
		// A secret that no variable holds is not printed even here.
		if secret == "" || !strings.Contains(values, secret) {
			continue
		}
		if _, err := fmt.Fprintf(out, "::add-mask::%s\n", strings.ReplaceAll(secret, "%", "%25")); err != nil {
			return err
		}
	}
	// The runner puts the folders of GITHUB_PATH before any PATH, and OpenTofu is likely to be in one of them.
	if folders := filepath.SplitList(e["PATH"]); len(folders) > 0 && os.Getenv("GITHUB_PATH") != "" {
		delete(e, "PATH")
		if err := appendTo("GITHUB_PATH", []byte(folders[0]+"\n")); err != nil {
			return err
		}
	}
	// No value can hold a random delimiter, so none can end early and set another variable.
	delimiter := "tokenbroker_" + rand.Text()
	return appendTo("GITHUB_ENV", e.lines("%s<<"+delimiter+"\n%s\n"+delimiter+"\n", strings.Clone))
}

// appendTo adds to the file that one of the runner's variables names.
func appendTo(variable string, content []byte) error {
	file, err := os.OpenFile(os.Getenv(variable), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return fault.Usage("cannot write to "+variable+": "+err.Error(),
			"run this in the job's own container, as the runner's user")
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
