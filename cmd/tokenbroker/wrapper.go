package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/child"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/kube"
	"github.com/tokenbroker/tokenbroker/internal/server"
	"github.com/tokenbroker/tokenbroker/internal/toolenv"
	"github.com/tokenbroker/tokenbroker/internal/wrapper"
)

// A call that needs no token does not sit out an outage of the issuer.
const bestEffortWait = time.Second

// wrap sets the targets' variables and then becomes the real OpenTofu.
func wrap(name string, args []string) error {
	self, err := executable()
	if err != nil {
		return err
	}
	program, trail, err := wrapper.FindReal(name, self, os.Getenv("PATH"), os.Getenv(wrapper.TrailVariable))
	if err != nil {
		return err
	}
	dir, err := wrapperDir(self)
	if err != nil {
		return err
	}
	request, err := connection{socket: client.Client{Dir: dir, Via: server.ViaEnv}}.environmentRequest(nil, 0)
	if err != nil {
		return err
	}
	ctx := context.Background()
	if request.BestEffort = !wrapper.NeedsTokens(args); request.BestEffort {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, bestEffortWait)
		defer cancel()
	}
	environment, err := childEnvironment(ctx, request, nil)
	if !request.BestEffort {
		if err != nil {
			return err
		}
		if err := checkKubeconfig(environment, request.Dir.Kubeconfig()); err != nil {
			return err
		}
	}
	if environment["KUBE_CONFIG_PATHS"] == "" {
		environment["KUBE_CONFIG_PATH"] = cmp.Or(environment["KUBE_CONFIG_PATH"], request.Dir.Kubeconfig())
	}
	environment[wrapper.TrailVariable] = trail
	return child.Become(append([]string{program}, args...), environment.List())
}

// checkKubeconfig stops a call in which the kubernetes provider would find no
// context, and silently act as the runner's ServiceAccount.
func checkKubeconfig(environment toolenv.Environment, brokers string) error {
	for _, path := range filepath.SplitList(cmp.Or(environment["KUBE_CONFIG_PATH"], environment["KUBE_CONFIG_PATHS"], brokers)) {
		if kube.HasCurrentContext(path) {
			return nil
		}
	}
	return fault.New(client.Internal,
		"the kubeconfig is missing or has no current-context, so the kubernetes provider would act as the runner's ServiceAccount",
		"unset KUBE_CONFIG_PATH and KUBE_CONFIG_PATHS to use "+brokers+"; if that is the file, run `tokenbroker ready` for the cause")
}

// wrapperDir is the folder that the wrapper was installed in, unless a variable names another.
func wrapperDir(self string) (string, error) {
	dir := os.Getenv(config.Prefix + "DIR")
	if installed := filepath.Dir(filepath.Dir(self)); dir == "" {
		if _, err := os.Stat(files.Dir(installed).Lock()); err == nil {
			dir = installed
		}
	}
	socket, err := (&globals{dir: dir, socketOnly: true}).socket()
	return socket.Dir, err
}
