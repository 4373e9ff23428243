package engine

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/firewall"
	"lxd-hostnet/src/host/link"
	"lxd-hostnet/src/host/lxd"
	"lxd-hostnet/src/host/netplan"
	"lxd-hostnet/src/host/socket"
	"lxd-hostnet/src/news"
	"lxd-hostnet/src/plan"
)

// Machine is the Host that this process runs on.
type Machine struct{}

var localLXD = lxd.Dialer(lxd.Local)

// Observe implements Host.
func (Machine) Observe(ctx context.Context, need facts.Need) (f facts.Facts, err error) {
	firewallRead := make(chan error, 1)
	go func() {
		var err error
		f.Firewall, err = firewall.Observe(ctx, link.Families(), need.Detail || need.Words)
		firewallRead <- err
	}()
	if f.LXDError = need.Silence; need.LXD {
		f.LXD, f.LXDError = localLXD.Observe(ctx)
	}
	// Links are read after LXD, so that every port and bridge that it named is among them.
	var errs [9]error
	f.Network, errs[0] = link.Observe(ctx)
	f.Listeners, f.LoopbackListeners, errs[1] = socket.Listeners(need.Detail || need.Programs || f.LXDError != nil)
	f.Ephemeral, errs[2] = socket.Ephemeral()
	f.BootID, errs[3] = bootID()
	if need.Detail {
		f.Flows, errs[4] = firewall.Flows()
	}
	if need.Setup {
		f.Setup, errs[5] = observeSetup(ctx)
	}
	if need.Mesh {
		f.Mesh, errs[6] = observeMesh(ctx, need.Paths)
	}
	if need.Files {
		f.Files, errs[7] = netplan.Files()
	}
	f.Now, f.Units = time.Now(), observeUnits()
	errs[8] = <-firewallRead
	return f, errors.Join(errs[:]...)
}

func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// Run implements Host.
func (Machine) Run(ctx context.Context, step plan.Step) error {
	switch step := step.(type) {
	case plan.LoadSet:
		return firewall.LoadSet(step.Set)
	case plan.DestroySet:
		return firewall.DestroySet(step.Name)
	case plan.LoadTable:
		return firewall.Load(ctx, step.Table)
	case plan.DropTable:
		return firewall.DropTable(ctx, step.ID)
	case plan.ForgetFlows:
		return forgetFlows(step.Judge())
	case plan.SetHairpin:
		return link.SetHairpin(step.Port, step.On)
	case plan.SetInstanceKey:
		return localLXD.SetInstanceKey(ctx, step.Instance, step.Key, step.Value)
	case plan.SetProxies:
		return localLXD.SetProxies(ctx, step.Instance, step.Proxies, step.Pin, step.Restart)
	case plan.EditProfile:
		return localLXD.EditProfile(ctx, step.Profile, step.Device, step.NIC, step.Switch)
	case plan.Unpin:
		if err := localLXD.Unpin(ctx, step.Instance, step.Device, step.To != ""); err != nil || step.To == "" {
			return err
		}
		return localLXD.Revive(ctx, step.Instance, step.Device)
	case plan.EditNetwork:
		return localLXD.EditNetwork(ctx, step.Name, step.Keys, step.Edit)
	case plan.CreateFan:
		return localLXD.CreateFan(ctx, step.Fan)
	case plan.DeleteFan:
		return localLXD.DeleteFan(ctx)
	case plan.NoteMember:
		return localLXD.NoteMember(ctx, step.Member, step.Note)
	case plan.SetAlias:
		return localLXD.SetAlias(ctx, step.Instance, step.Link, step.Address, step.On)
	case plan.SetTunnel:
		return link.SetTunnel(step.Local, step.MTU)
	case plan.RoutePeers:
		return link.RoutePeers(step.Add, step.Remove)
	case plan.Exempt:
		return firewall.Exempt(ctx, step.From, step.To, step.Digest())
	case plan.SetSwitch:
		return link.SetSwitch(step.Switch, step.On)
	case plan.LoadBridgeNetfilter:
		return link.LoadBridgeNetfilter(ctx)
	case plan.GuardTags:
		return firewall.GuardTags(ctx, step.On)
	}
	return runUplinkStep(ctx, step)
}

func forgetFlows(judge func(facts.Flow) plan.Fate) error {
	var severed []facts.Flow
	err := firewall.Forget(func(flow facts.Flow) bool {
		fate := judge(flow)
		if fate == plan.Severed {
			severed = append(severed, flow)
		}
		return fate != plan.Stays
	})
	return errors.Join(err, firewall.Occupy(severed))
}

// The sources of news about the host.
var (
	WatchLXD        news.Watcher = localLXD.Watch
	WatchAddresses  news.Watcher = link.WatchAddresses
	WatchLeases     news.Watcher = link.WatchLeases
	WatchNeighbours news.Watcher = link.WatchNeighbours
	WatchRoutes     news.Watcher = link.WatchRoutes
	WatchRules      news.Watcher = firewall.Watch
)
