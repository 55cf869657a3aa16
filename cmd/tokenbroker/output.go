package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"syscall"

	"golang.org/x/term"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/process"
)

// Standard output carries the result alone. Everything else goes to standard error.

// report prints what happened and what to do, and returns the exit code.
func report(err error) int {
	logOutput.Flush()
	if silent, ok := errors.AsType[process.Exit](err); ok || err == nil {
		return silent.Code()
	}
	failure := fault.From(err)
	fmt.Fprintln(os.Stderr, "tokenbroker: error: "+fault.WithOperationID(failure))
	if failure.Hint != "" {
		fmt.Fprintln(os.Stderr, "tokenbroker: hint: "+failure.Hint)
	}
	if start, ok := errors.AsType[*process.StartError](err); ok {
		return start.ExitCode()
	}
	return fault.ExitCode(failure.Code)
}

func warn(message string) { fmt.Fprintln(os.Stderr, "tokenbroker: warning: "+message) }

func result[T string | []byte](content T) error {
	_, err := os.Stdout.Write([]byte(content))
	return err
}

func resultAsJSON[T client.Status | client.Report](content T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(content)
}

// outputFormat is the value of --output.
type outputFormat string

func (f *outputFormat) String() string { return string(*f) }
func (f *outputFormat) Type() string   { return "text|json" }

func (f *outputFormat) Set(value string) error {
	if value != "text" && value != "json" {
		return errors.New("use text or json")
	}
	*f = outputFormat(value)
	return nil
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// logOutput is nil unless the command has a log.
var logOutput *process.LogWriter

func newLogger(c *config.Config, defaultLevel slog.Level) (logger *slog.Logger) {
	logOutput.Flush()
	// A closed pipe must not kill this process. Children still die of one.
	process.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	logOutput = process.NewLogWriter(os.Stderr, func(lines int) {
		logger.Error("the log was not being read, and lines were lost", "lines", lines)
	})
	options := &slog.HandlerOptions{Level: cmp.Or[slog.Leveler](c.LogLevel, defaultLevel)}
	if c.LogFormat == "text" || c.LogFormat == "" && isTerminal(os.Stderr) {
		return slog.New(slog.NewTextHandler(logOutput, options))
	}
	return slog.New(slog.NewJSONHandler(logOutput, options))
}
