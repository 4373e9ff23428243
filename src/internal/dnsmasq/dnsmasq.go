// Package dnsmasq runs DHCP and DNS on our bridge in a routed cluster, as a service of its own.
package dnsmasq

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"go4.org/netipx"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/file"
	"lxd-hostnet/src/host/program"
	"lxd-hostnet/src/host/service"
	"lxd-hostnet/src/internal/apt"
	"lxd-hostnet/src/spec"
)

const (
	name      = "hostnet-dnsmasq"
	leaseDir  = "/var/lib/" + name
	leaseFile = leaseDir + "/leases"
	namesFile = "/run/" + name + ".hosts"
)

// unitFor is started by whatever makes the bridge, at boot too. It takes no name from an instance, which could claim any.
func unitFor(gateway netip.Prefix) service.Unit {
	return service.Unit{Name: name + ".service", Transient: true, Text: fmt.Sprintf(`[Unit]
Description=DHCP and DNS for the instances on %[1]s
StartLimitIntervalSec=0

[Service]
Type=forking
Restart=always
RestartSec=1
StateDirectory=%[2]s
RuntimeDirectory=%[2]s
PIDFile=/run/%[2]s/pid
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=yes
ExecReload=kill -HUP $MAINPID
ExecStart=dnsmasq --conf-file=/dev/null --pid-file=/run/%[2]s/pid --strict-order \
	--bind-interfaces --interface=%[1]s --except-interface=lo --listen-address=%[3]s \
	--dhcp-range=%[4]s,%[5]s,1h --dhcp-authoritative --dhcp-rapid-commit --dhcp-ignore-names --no-ping --quiet-dhcp --dhcp-leasefile=%[6]s \
	--domain=%[7]s --local=/%[7]s/ --no-hosts --addn-hosts=%[8]s
`, spec.ClusterBridge, name, gateway.Addr(), gateway.Addr().Next(), netipx.PrefixLastIP(gateway).Prev(), leaseFile, spec.InstanceDomain, namesFile)}
}

// Start starts the service anew.
func Start(ctx context.Context, gateway netip.Prefix) error {
	unit := unitFor(gateway)
	if _, err := service.Write(ctx, unit); err != nil {
		return err
	}
	return unit.Start(ctx, true)
}

// Remove stops the service, and deletes its files.
func Remove(ctx context.Context) error {
	return errors.Join(service.Remove(ctx, unitFor(netip.Prefix{})), file.Remove(namesFile), os.RemoveAll(leaseDir))
}

// SetNames replaces the file of names, and has a running service read it.
func SetNames(ctx context.Context, hosts string) error {
	if _, err := file.Ensure(namesFile, []byte(hosts), 0o644); err != nil {
		return err
	}
	return unitFor(netip.Prefix{}).Reload(ctx)
}

// Observe takes the address that the bridge has, if any.
func Observe(gateway netip.Prefix) facts.Dnsmasq {
	_, missing := program.Find(apt.Dnsmasq.Program())
	unit := unitFor(gateway)
	observed := facts.Dnsmasq{Installed: missing == nil, Exists: unit.Installed()}
	if !observed.Exists {
		return observed
	}
	if !unit.Broken() {
		observed.Gateway = gateway
	}
	// A file that is missing holds nothing.
	names, _ := os.ReadFile(namesFile)
	leases, _ := os.ReadFile(leaseFile)
	observed.Names, observed.Leases = string(names), parseLeases(string(leases))
	return observed
}

// parseLeases reads lines of "EXPIRY MAC ADDRESS NAME CLIENT-ID".
func parseLeases(text string) map[netip.Addr]string {
	leases := map[netip.Addr]string{}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 2 {
			if addr, err := netip.ParseAddr(words[2]); err == nil {
				leases[addr] = words[1]
			}
		}
	}
	return leases
}
