package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/hub"
)

// drainTime is how long a hub serves on after SIGTERM. Kubernetes sends that
// signal while some nodes still route new connections to the pod.
const drainTime = 5 * time.Second

// load reads the settings anew, and checks them.
func (in *invocation) load() (*config.Config, error) {
	settings, err := in.Settings()
	if err != nil {
		return nil, err
	}
	return settings.Check()
}

func (in *invocation) hub(ctx context.Context) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	first, err := in.load()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	log := newLogger(first, slog.LevelInfo) // It sets logOutput.
	running, err := hub.Start(ctx, first, hub.Options{
		Load: in.load, Log: log, LogOutput: logOutput, Version: releaseVersion(),
		Cluster: cluster.Own(), Dir: in.HubDir(),
	})
	if err != nil {
		return err
	}
	go obeySignals(running, signals, stop)
	return running.Wait()
}

// obeySignals reloads on SIGHUP, drains on the first SIGTERM, and stops on any other signal.
func obeySignals(running *hub.Hub, signals <-chan os.Signal, stop func()) {
	isDraining := false
	for received := range signals {
		switch {
		case received == syscall.SIGHUP:
			if running.Reload() == nil { // The hub logs a failure itself.
				running.Log.Info("reloaded on SIGHUP")
			}
		case received == syscall.SIGTERM && !isDraining:
			isDraining = true
			running.Drain()
			running.Log.Info("stopping", "after", drainTime.String())
			time.AfterFunc(drainTime, stop)
		default:
			stop()
		}
	}
}
