package lxd

import (
	"context"
	"fmt"
	"os"

	client "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
)

// Masquerades reads the families in which each network is set to do NAT.
func (dial Dialer) Masquerades(ctx context.Context, networks []facts.LXDNetwork) (map[string][]rules.Family, error) {
	families := map[string][]rules.Family{}
	return families, dial.talk(ctx, func(_ context.Context, server client.InstanceServer) error {
		for _, listed := range networks {
			network, _, err := server.GetNetwork(listed.Name)
			if isGone(err) {
				continue
			} else if err != nil {
				return fmt.Errorf("read the network %s: %w", listed.Name, err)
			}
			for family, key := range map[rules.Family]string{rules.IPv4: "ipv4.nat", rules.IPv6: "ipv6.nat"} {
				if shared.IsTrue(network.Config[key]) {
					families[listed.Name] = append(families[listed.Name], family)
				}
			}
		}
		return nil
	})
}

// IsSnap reports whether this host's LXD is the snap.
func IsSnap() bool {
	_, err := os.Stat("/snap/lxd/current")
	return err == nil
}
