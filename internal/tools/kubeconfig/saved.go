package kubeconfig

import (
	"crypto/x509"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// SavedPlugin is the plugin of a kubeconfig that a user keeps. It leads to the
// settings and not to a broker, so it works whether or not one runs.
func SavedPlugin(command string, own *config.Config, environment map[string]string, secrets []string) Plugin {
	plugin := Plugin{Command: command, Variables: map[string]string{}}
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

// ReferToCAFiles gives direct targets their own ca_file in place of the broker's
// copy, so that a kubeconfig follows its rotation. The result is for Build:
// it embeds only a file that kubectl could not read as it is saved.
func ReferToCAFiles(targets []client.Target, own *config.Config) func(path string) ([]byte, error) {
	var embedded []string
	for i, t := range targets {
		if t.Upstream != "" {
			continue
		}
		original := ""
		if chosen, err := target.Choose(own.Targets, t.Name); err == nil {
			original = chosen[0].CAFile
		}
		if content, _ := os.ReadFile(original); x509.NewCertPool().AppendCertsFromPEM(content) {
			targets[i].CAFile = original
		} else {
			embedded = append(embedded, t.CAFile)
		}
	}
	return func(path string) ([]byte, error) {
		if slices.Contains(embedded, path) {
			return os.ReadFile(path)
		}
		return nil, nil
	}
}
