package lab

import (
	"context"
	"fmt"
	"os"
)

// clusterMarker, in a node's directory, says that the host is a cluster member.
const clusterMarker = "clustered"

func (n *Node) initStandalone(ctx context.Context) error {
	return n.initLXD(ctx, ":8443", "")
}

// initLXD gives the host's LXD its API address, pool, lxdbr0 and the guest image.
func (n *Node) initLXD(ctx context.Context, listen, extra string) error {
	if err := n.preseed(ctx, fmt.Sprintf(asset("preseed.yaml"), listen, TrustPassword, n.BridgeIPv4, n.BridgeIPv6)+extra); err != nil {
		return err
	}
	return n.importGuestImage(ctx, defaultProject)
}

func (n *Node) preseed(ctx context.Context, config string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return n.feed(ctx, []byte(config), "lxd", "init", "--preseed")
}

func (n *Node) importGuestImage(ctx context.Context, project string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	_, err := n.Run(ctx, "lxc", "image", "import", "/"+guestImageFile, "--alias", GuestImage, "--project", project)
	return err
}

// formCluster makes one cluster of hosts whose LXD is not initialised.
func formCluster(ctx context.Context, hosts []*Node) error {
	first := hosts[0]
	if err := first.initLXD(ctx, first.apiAddress(), fmt.Sprintf("cluster: {enabled: true, server_name: %s}\n", first.Name)); err != nil {
		return err
	}
	certificate, err := first.Run(ctx, "cat", "/var/lib/lxd/cluster.crt")
	if err != nil {
		return err
	}
	for _, n := range hosts[1:] {
		config := fmt.Sprintf(asset("preseed-join.yaml"), n.Name, n.apiAddress(), first.apiAddress(), certificate, TrustPassword)
		if err := n.preseed(ctx, config); err != nil {
			return err
		}
	}
	for _, n := range hosts {
		if err := os.WriteFile(n.path(clusterMarker), nil, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) apiAddress() string { return n.IPv4.String() + ":8443" }

func (n *Node) isClustered() bool {
	_, err := os.Stat(n.path(clusterMarker))
	return err == nil
}
