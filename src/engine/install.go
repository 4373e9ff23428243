package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/service"
	"lxd-hostnet/src/state"
)

const installedBinary service.Binary = "/usr/local/lib/hostnet/hostnet"

const commandLink = "/usr/local/bin/hostnet"

var daemonUnit = service.Unit{Name: "hostnet.service", Text: `[Unit]
Description=Keep LXD instances reachable
After=hostnet-filter.service network.target
StartLimitIntervalSec=0

[Service]
ExecStart=` + string(installedBinary) + ` daemon
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
`}

var filterUnit = service.Unit{Name: "hostnet-filter.service", Text: `[Unit]
Description=Load hostnet's allowlist before any LXD instance starts
After=nftables.service ufw.service netfilter-persistent.service
Before=lxd.service lxd-containers.service snap.lxd.daemon.service snap.lxd.activate.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=` + string(installedBinary) + ` boot

[Install]
WantedBy=multi-user.target
`}

// ServiceState is how far the daemon is in place.
type ServiceState string

// The states of the daemon.
const (
	ServiceRunning ServiceState = "running"
	ServiceStopped ServiceState = "stopped"
	ServiceMissing ServiceState = "not installed"
)

// Installed reports whether the services are in place.
func Installed() bool { return daemonUnit.Installed() }

// Service says whether the daemon runs.
func Service(ctx context.Context) ServiceState {
	switch {
	case !Installed():
		return ServiceMissing
	case daemonUnit.Running(ctx):
		return ServiceRunning
	}
	return ServiceStopped
}

// Install puts this binary and its services in place, or upgrades them.
// Rules live in the kernel, so restarting the daemon interrupts no traffic.
func Install(ctx context.Context) error {
	if !service.Available() {
		return fmt.Errorf("%w: have its init system run `hostnet daemon`", service.ErrNoSystemd)
	}
	newBinary, err := installedBinary.Install()
	if err != nil {
		return err
	}
	// A command that is already there is someone else's to upgrade.
	if err := os.Symlink(string(installedBinary), commandLink); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	newUnits, err := service.Write(ctx, filterUnit, daemonUnit)
	if err != nil {
		return err
	}
	return daemonUnit.Start(ctx, newBinary || newUnits)
}

// Uninstall takes back Install.
func Uninstall(ctx context.Context) error {
	if err := service.Remove(ctx, daemonUnit, filterUnit); err != nil {
		return err
	}
	if target, _ := os.Readlink(commandLink); target == string(installedBinary) {
		if err := os.Remove(commandLink); err != nil {
			return err
		}
	}
	return installedBinary.Remove()
}

// leftovers says what a removal could not take away, and how to finish. It is nil if nothing is left.
func (o Outcome) leftovers() error {
	if o.State.Memory.LXD == nil || !o.State.Config.Idle() {
		return nil
	}
	cause := errors.Join(append(o.Failures, o.Facts.LXDError)...)
	return fmt.Errorf("our keys are still on LXD's instances: %w; run `hostnet reset` once LXD answers", cause)
}

// Remove applies an edit that gives the host back. What an uninstalled LXD held has gone with it.
func (e *Engine) Remove(ctx context.Context, edit state.Edit) (Outcome, error) {
	o, err := e.Apply(ctx, edit)
	if err == nil && o.State.Config.Idle() && errors.Is(o.Facts.LXDError, facts.ErrNoLXD) {
		o.State, err = e.Amend(ctx, func(s state.State) state.State {
			s.Memory.LXD, s.Memory.BootID = nil, ""
			return s
		})
	}
	if err != nil {
		return o, err
	}
	return o, o.leftovers()
}
