package engine

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"lxd-hostnet/src/host/file"
	"lxd-hostnet/src/host/firewall"
	"lxd-hostnet/src/host/link"
	"lxd-hostnet/src/host/netplan"
	"lxd-hostnet/src/news"
	"lxd-hostnet/src/plan"
)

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
