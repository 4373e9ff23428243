package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/file"
	"lxd-hostnet/src/host/firewall"
	"lxd-hostnet/src/host/link"
	"lxd-hostnet/src/host/netplan"
	"lxd-hostnet/src/host/service"
	"lxd-hostnet/src/news"
	"lxd-hostnet/src/plan"
)

func observeSetup(ctx context.Context) (*facts.Setup, error) {
	setup := &facts.Setup{
		Managers: map[string]facts.Manager{}, CloudInit: netplan.HasCloudInit(), OVSRunning: link.OVSRunning(),
		FirewallText: firewall.Text(ctx), Installed: installedAsThis(),
	}
	var errs [3]error
	setup.Files, errs[0] = netplan.Files()
	setup.PolicyRules, errs[1] = link.PolicyRules()
	setup.Layer3, errs[2] = link.Layer3()
	for name, layer3 := range setup.Layer3 {
		setup.Managers[name] = netplan.Manager(name, layer3.Index)
	}
	return setup, errors.Join(errs[:]...)
}

func runUplinkStep(ctx context.Context, step plan.Step) error {
	switch step := step.(type) {
	case plan.Install:
		return Install(ctx)
	case plan.WriteFile:
		if step.Content == nil {
			return file.Retire(step.Path)
		}
		return file.Replace(step.Path, step.Content.Data, step.Content.Mode)
	case plan.RestoreFile:
		return restoreFile(step)
	case plan.RestoreUnits:
		_, err := service.Write(ctx, units...)
		return err
	case plan.ReviveBridge:
		return reviveBridge(ctx, step)
	case plan.Generate:
		return netplan.Generate(ctx)
	case plan.PauseNetworkd:
		return netplan.Pause(ctx)
	case plan.HandOver:
		return handOver(ctx, step)
	case plan.CreateBridge:
		return link.Bridge{Name: step.Name, Kind: step.Kind}.Create(ctx, step.NIC, step.MAC, step.MTU)
	case plan.FixMTU:
		return link.FixMTU(step.Bridge, step.MTU)
	case plan.DeleteBridge:
		return link.Bridge{Name: step.Name, Kind: step.Kind}.Delete(ctx)
	case plan.MoveUplink:
		return moveUplink(ctx, step)
	case plan.Prove:
		return awaitProof(ctx, step)
	case plan.SetMacvlan:
		return link.SetMacvlan(step.Parent)
	case plan.RouteMacvlan:
		return link.RouteMacvlan(step.Peers)
	}
	return fmt.Errorf("no way to run a %T", step)
}

func restoreFile(step plan.RestoreFile) error {
	if err := os.MkdirAll(filepath.Dir(step.Path), 0o755); err != nil {
		return err
	}
	_, err := file.Ensure(step.Path, step.Content.Data, step.Content.Mode)
	return err
}

func reviveBridge(ctx context.Context, step plan.ReviveBridge) error {
	exists := func() bool { _, err := net.InterfaceByName(step.Name); return err == nil }
	if !exists() {
		if err := errors.Join(netplan.Generate(ctx), netplan.HandOver(ctx)); err != nil {
			return err
		}
		waiting, cancel := context.WithTimeout(ctx, settlePatience)
		defer cancel()
		for waiting.Err() == nil && !exists() {
			news.Sleep(waiting, 20*time.Millisecond)
		}
	}
	return link.Attach(step.Name, step.Ports)
}

func moveUplink(ctx context.Context, step plan.MoveUplink) error {
	var addresses []netip.Addr
	for _, address := range step.Layer3.Addresses {
		addresses = append(addresses, address.Prefix.Addr())
	}
	// Without this, instances lose their outbound connections, which is no reason to lose the host in an undo.
	_ = firewall.Unbind(addresses)
	bridge := link.Bridge{Name: step.Bridge, Kind: step.Kind}
	if step.Join {
		return link.Join(ctx, step.NIC, bridge, step.Layer3)
	}
	return link.Leave(ctx, step.NIC, bridge, step.Layer3)
}

// settlePatience is how long a hand-over waits for networkd. Whether it succeeds is for the proof to judge.
const settlePatience = 3 * time.Second

func handOver(ctx context.Context, step plan.HandOver) error {
	if err := netplan.HandOver(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, settlePatience)
	defer cancel()
	for ; ctx.Err() == nil; news.Sleep(ctx, 20*time.Millisecond) {
		if nic, err := net.InterfaceByName(step.Link); err != nil || netplan.Manager(nic.Name, nic.Index).Settled {
			break
		}
	}
	return link.RestoreMetrics(step.Link, step.Addresses)
}

func awaitProof(ctx context.Context, proof plan.Prove) error {
	for proof.To != "" {
		all, err := link.Layer3()
		if err == nil {
			err = proof.Missing(all[proof.To], netplan.Manager(proof.To, all[proof.To].Index))
		}
		if err == nil || errors.Is(err, plan.ErrNewLease) || ctx.Err() != nil {
			return err
		}
		news.Sleep(ctx, 50*time.Millisecond)
	}
	return nil
}
