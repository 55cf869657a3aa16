package main

import (
	"context"
	"log/slog"
	"os"
	"runtime/debug"
	"syscall"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/sidecar"
)

func (in *invocation) serve(ctx context.Context) error {
	ctx, stop := process.UntilSignal(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	defer stop()
	// A supervisor sends this to have files read again, which happens every second anyway.
	process.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	running, err := in.startSidecar(ctx)
	if err != nil {
		return err
	}
	// Parsing the system's roots leaves garbage that an idle process would hold on to.
	if running.Ready(ctx) == nil {
		debug.FreeOSMemory()
	}
	return running.Wait()
}

func (in *invocation) startSidecar(ctx context.Context) (running *sidecar.Sidecar, err error) {
	start := func(own *config.Config, broken error) (*sidecar.Sidecar, error) {
		options := sidecarOptions(own, slog.LevelInfo)
		options.StayUp, options.Broken = in.stayUp, broken
		return sidecar.Start(ctx, options)
	}
	var own *config.Config
	settings, err := in.Settings()
	if err == nil {
		own, err = settings.Check()
	}
	if err == nil {
		running, err = start(own, nil)
	}
	if err == nil || !in.stayUp {
		return running, err
	}
	// A sidecar that exits keeps its runner from starting, and tofu-controller waits for that runner for ever.
	salvaged, dirErr := settings.WithoutTargets()
	if dirErr != nil {
		return nil, err
	}
	return start(salvaged, err)
}

func sidecarOptions(own *config.Config, defaultLevel slog.Level) sidecar.Options {
	return sidecar.Options{
		Options:    engine.Options{Config: own, Log: newLogger(own, defaultLevel), Version: releaseVersion()},
		Executable: connect.Executable(),
	}
}
