package variables

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func formatted(t *testing.T, name, githubEnv string, e Environment, secrets ...string) string {
	t.Helper()
	t.Setenv("GITHUB_ENV", githubEnv)
	testkit.Check(t, CheckFormat(name))
	var out strings.Builder
	testkit.Check(t, e.Write(&out, name, secrets))
	return out.String()
}

var awkwardValues = []string{"", "it's", "$(exit 1) `exit 1` (exit 1)", "a\nexit 1\n", `\'\\"`, "a#b;c", "~", "é *"}

// Whatever a value holds, a shell reads it back as it was.
func FuzzShellFormat(f *testing.F) {
	for _, seed := range awkwardValues {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ReplaceAll(value, "\x00", "")
		wantReadBack(t, "sh", "sh", value)
		// A shell is the strictest reader of a .env file, but knows no \n.
		if !strings.ContainsAny(value, "\r\n") {
			wantReadBack(t, "dotenv", "sh", value)
		}
	})
}

func wantReadBack(t *testing.T, format, shell, value string) {
	t.Helper()
	script := formatted(t, format, "", Environment{"A": value})
	if got, err := exec.Command(shell, "-c", script+`printf %s "$A"`).Output(); err != nil || string(got) != value {
		t.Errorf("%s read %q as %q, %v", shell, script, got, err)
	}
}

func TestFishFormat(t *testing.T) {
	if _, err := exec.LookPath("fish"); err != nil {
		t.Skip("fish is not installed")
	}
	t.Setenv("HOME", t.TempDir())
	for _, value := range awkwardValues {
		wantReadBack(t, "fish", "fish", value)
	}
}

func TestDotenvAndJSONFormats(t *testing.T) {
	e := Environment{"A": "https://a:1/b-c_d.e", "B": "x\nC=y"}
	if got := formatted(t, "dotenv", "", e); got != "A=https://a:1/b-c_d.e\nB=\"x\\nC=y\"\n" {
		t.Errorf("got %q", got)
	}
	var parsed map[string]string
	if err := json.Unmarshal([]byte(formatted(t, "json", "", e)), &parsed); err != nil || len(parsed) != 2 || parsed["B"] != "x\nC=y" {
		t.Errorf("got %v, %v", parsed, err)
	}
}

func TestGitHubFormat(t *testing.T) {
	file := testkit.Write(t, filepath.Join(t.TempDir(), "env"), "EARLIER=1\n")
	out := formatted(t, "github", file, Environment{"A": "Bearer to%0Aken", "B": "x\nEOF\nC=y"}, "to%0Aken", "in-no-variable", "")
	if out != "::add-mask::to%250Aken\n" {
		t.Errorf("printed %q", out)
	}
	got := regexp.MustCompile(`tokenbroker_\w{26}`).ReplaceAllString(testkit.Read(file), "END")
	if got != "EARLIER=1\nA<<END\nBearer to%0Aken\nEND\nB<<END\nx\nEOF\nC=y\nEND\n" {
		t.Errorf("wrote %q", got)
	}
}
