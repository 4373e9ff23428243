package lab

import (
	"context"
	"net/netip"
)

// fanOverlays holds the usual overlays. LXD gives a Fan no IPv6.
var fanOverlays = netip.MustParsePrefix("240.0.0.0/4")

// FakeFan stands in for Ubuntu's Fan kernel, on this host and the others: LXD
// can create Fan networks, and they carry traffic between this host and each
// of the others. It may be called at any time, adds to earlier calls, and lasts
// across reboots. The host itself may be among the others.
func (n *Node) FakeFan(ctx context.Context, others ...*Node) error {
	var peers []string
	for _, other := range others {
		if other.Name == n.Name {
			continue
		}
		if err := other.addFanPeers(ctx, n.IPv4.String()); err != nil {
			return err
		}
		peers = append(peers, other.IPv4.String())
	}
	return n.addFanPeers(ctx, peers...)
}

func (n *Node) addFanPeers(ctx context.Context, peers ...string) error {
	// This directory is first on the PATH of LXD's service.
	const wrapper = "/usr/local/sbin/ip"
	if err := n.WriteFile(ctx, wrapper, []byte(asset("fan-ip.sh")), 0o755); err != nil {
		return err
	}
	_, err := n.Run(ctx, append([]string{wrapper, "add-fan-peers"}, peers...)...)
	return err
}
