package lab

import (
	"context"
	"fmt"
	"os"
)

// clusterMarker, in a node's directory, says that the host is a cluster member.
const clusterMarker = "clustered"

// FoundCluster makes a bare host the first member of a cluster, as the lxd
// charm does: the default profile is on lxdfan0. It needs FakeFan first.
func (n *Node) FoundCluster(ctx context.Context) error {
	if err := n.preseed(ctx, fmt.Sprintf(asset("preseed-fan.yaml"), n.apiAddress(), n.passwordConfig())+n.founderConfig()); err != nil {
		return err
	}
	if err := n.importGuestImage(ctx, defaultProject); err != nil {
		return err
	}
	return n.markClustered()
}

// JoinCluster makes a bare host a member of the cluster that first is in.
// If that has a Fan, the host needs FakeFan first.
func (n *Node) JoinCluster(ctx context.Context, first *Node) error {
	token, err := first.token(ctx, "lxc", "cluster", "add", "--quiet", n.Name)
	if err != nil {
		return err
	}
	config := fmt.Sprintf(asset("preseed-join.yaml"), n.apiAddress(), token)
	if err := n.preseed(ctx, config); err != nil {
		return err
	}
	return n.markClustered()
}

// formCluster makes one cluster, on lxdbr0, of bare hosts.
func formCluster(ctx context.Context, hosts []*Node) error {
	first := hosts[0]
	if err := first.initLXD(ctx, first.apiAddress(), first.founderConfig()); err != nil {
		return err
	}
	for _, n := range hosts[1:] {
		if err := n.JoinCluster(ctx, first); err != nil {
			return err
		}
	}
	return first.markClustered()
}

func (n *Node) founderConfig() string {
	return fmt.Sprintf("cluster: {enabled: true, server_name: %s}\n", n.Name)
}

func (n *Node) markClustered() error { return os.WriteFile(n.path(clusterMarker), nil, 0o644) }

func (n *Node) isClustered() bool {
	_, err := os.Stat(n.path(clusterMarker))
	return err == nil
}
