package firewall

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"lxd-hostnet/src/host/program"
	"lxd-hostnet/src/rules"
)

// dropsTables reports whether iptables keeps its tables in nftables, and nft is there to delete one.
func dropsTables() bool {
	_, nftErr := program.Find("nft")
	path, err := program.Find("iptables")
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	return nftErr == nil && err == nil && strings.Contains(filepath.Base(path), "nft")
}

// DropTable deletes a table if it is unused. iptables creates tables by itself, and has no command for this.
func DropTable(ctx context.Context, id rules.TableID) error {
	dump, err := Read(ctx, id.Family)
	if err != nil || !dump.Unused(id) || !dropsTables() {
		return err
	}
	family := map[rules.Family]string{rules.IPv4: "ip", rules.IPv6: "ip6"}[id.Family]
	_, err = program.Run(ctx, nil, "nft", "delete", "table", family, string(id.Name))
	return err
}

// Watch calls changed after any change to nftables, until ctx ends. The legacy backend sends no events.
func Watch(ctx context.Context, changed func()) error {
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER, unix.NFNLGRP_NFTABLES)
	if err != nil {
		return err
	}
	closeOnce := sync.OnceFunc(socket.Close)
	defer closeOnce()
	defer context.AfterFunc(ctx, closeOnce)()
	for {
		// A large change overflows the socket, which is news of a change all the same.
		if _, _, err := socket.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
		changed()
	}
}
