package firewall

import (
	"context"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"lxd-hostnet/src/host/events"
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
	return events.Watch(ctx, unix.NETLINK_NETFILTER, []uint{unix.NFNLGRP_NFTABLES}, nil, changed)
}
