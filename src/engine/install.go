package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/service"
)

const installedBinary service.Binary = "/usr/local/lib/hostnet/hostnet"

const commandLink = "/usr/local/bin/hostnet"

var daemonUnit = service.Unit{Name: "hostnet.service", Text: `[Unit]
Description=Keep LXD instances reachable
After=hostnet-filter.service network.target
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=` + string(installedBinary) + ` daemon
Restart=always
RestartSec=1
` + sandbox + `
[Install]
WantedBy=multi-user.target
`}

var filterUnit = service.Unit{Name: "hostnet-filter.service", Text: `[Unit]
Description=Load hostnet's allowlist before any LXD instance starts
After=nftables.service ufw.service netfilter-persistent.service hostnet-undo.service
Before=lxd.service lxd-containers.service snap.lxd.daemon.service snap.lxd.activate.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=` + string(installedBinary) + ` boot
` + sandbox + `
[Install]
WantedBy=multi-user.target
`}

var networkUnit = service.Unit{Name: "hostnet-undo.service", Text: `[Unit]
Description=Undo an uncommitted change of hostnet's before the network starts
DefaultDependencies=no
After=local-fs.target cloud-init-local.service
Before=network-pre.target systemd-networkd.service shutdown.target
Wants=network-pre.target
Conflicts=shutdown.target

[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutStartSec=60
ExecStart=` + string(installedBinary) + ` boot --before-network
` + sandbox + `
[Install]
WantedBy=multi-user.target
`}

var units = []service.Unit{daemonUnit, filterUnit, networkUnit}

// installedAsThis reports whether the services are in place, and run this very binary, which alone is sure to read its journal.
func installedAsThis() bool {
	return installedBinary.IsThis() && !slices.ContainsFunc(units, func(unit service.Unit) bool { return !unit.Installed() })
}

func observeUnits() (observed facts.Units) {
	for _, unit := range units {
		if observed.Text += unit.Text; !unit.Intact() {
			observed.Damaged = append(observed.Damaged, unit.Name)
		}
	}
	// During an upgrade the old daemon must not take the new units for damage.
	if len(observed.Damaged) > 0 && installedBinary.IsAnother() {
		return facts.Units{}
	}
	return observed
}

// Installed reports whether the services are in place.
func Installed() bool { return daemonUnit.Installed() }

// Service says whether the daemon runs.
func Service(ctx context.Context) facts.ServiceState {
	switch {
	case !Installed():
		return facts.ServiceMissing
	case daemonUnit.Running(ctx):
		return facts.ServiceRunning
	}
	return facts.ServiceStopped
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
	newUnits, err := service.Write(ctx, units...)
	if err != nil {
		return err
	}
	return daemonUnit.Start(ctx, newBinary || newUnits)
}

// Vacate is for a front end that is done with the services. They pass to the package, if that is installed. Otherwise they go, unless needed.
func Vacate(ctx context.Context, needed bool) (packaged bool, err error) {
	switch {
	case debianPackage.Installed(ctx):
		return true, debianPackage.Configure(ctx)
	case needed:
		return false, nil
	}
	return false, Uninstall(ctx)
}

// Uninstall takes back Install.
func Uninstall(ctx context.Context) error {
	if err := service.Remove(ctx, units...); err != nil {
		return err
	}
	if target, _ := os.Readlink(commandLink); target == string(installedBinary) {
		if err := os.Remove(commandLink); err != nil {
			return err
		}
	}
	return installedBinary.Remove()
}
