package kubeconfig

import (
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

// SavedPlugin is the plugin of a kubeconfig that a user keeps. It leads to the
// settings and not to a broker, so it works whether or not one runs.
func SavedPlugin(command string, own *config.Config, environment variables.Environment, secrets []string) Plugin {
	plugin := Plugin{Command: command, Variables: variables.Environment{}, CAFiles: map[string]string{}}
	// The default folder differs between one login and the next, so it is left unsaid.
	if usual, _ := client.DefaultDir(); own.Dir != usual {
		plugin.Flags = []string{"--dir", own.Dir}
	}
	if own.File != "" {
		plugin.Flags = append(plugin.Flags, "--config", own.File)
	}
	forms := text.Forms(secrets...)
	for name, value := range environment {
		setting, isSetting := strings.CutPrefix(name, config.Prefix)
		isSecret := text.HoldsAny(value, forms) || config.IsSecretVariable(name)
		if !isSetting || isSecret || value == "" || setting == "DIR" || setting == "CONFIG" {
			continue
		}
		if _, err := os.Stat(value); err == nil && strings.HasSuffix(setting, "_FILE") {
			value, _ = filepath.Abs(value)
		}
		plugin.Variables[name] = value
	}
	for _, t := range own.Targets {
		// A file that kubectl could not read as it is saved has to be embedded.
		if content, _ := os.ReadFile(t.CAFile); x509.NewCertPool().AppendCertsFromPEM(content) {
			plugin.CAFiles[t.Name] = t.CAFile
		}
	}
	return plugin
}

// LastingPath is the path by which this program was called, if that leads to self.
// Package managers keep such a link, and remove the file behind it on an upgrade.
func LastingPath(calledAs, self string) string {
	found, _ := exec.LookPath(calledAs)
	if path, err := filepath.Abs(found); err == nil && files.Same(found, self) {
		return path
	}
	return self
}
