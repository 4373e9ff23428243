package lab

import (
	"context"
	"fmt"
	"strings"
)

// Initialise makes a bare host a standalone one, like those of AddHost.
func (n *Node) Initialise(ctx context.Context) error {
	return n.initLXD(ctx, ":8443", "")
}

// initLXD gives the host's LXD its API address, pool, lxdbr0 and the guest image.
func (n *Node) initLXD(ctx context.Context, listen, extra string) error {
	if err := n.preseed(ctx, fmt.Sprintf(asset("preseed.yaml"), listen, n.passwordConfig(), n.BridgeIPv4, n.BridgeIPv6)+extra); err != nil {
		return err
	}
	return n.importGuestImage(ctx, defaultProject)
}

// passwordConfig lets a person log in to Debian's LXD without a token. LXD 6 has no password.
func (n *Node) passwordConfig() string {
	if n.lab.runsDebiansLXD() {
		return "core.trust_password: lab-password"
	}
	return ""
}

// ClientToken makes a token with which `lxc remote add NAME TOKEN` logs in to this host, once.
func (n *Node) ClientToken(ctx context.Context, client string) (string, error) {
	return n.token(ctx, "lxc", "config", "trust", "add", "--quiet", "--name", client)
}

func (n *Node) token(ctx context.Context, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	token, err := n.Run(ctx, argv...)
	return strings.TrimSpace(token), err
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

func (n *Node) apiAddress() string { return n.IPv4.String() + ":8443" }
