package firewall

import (
	"cmp"
	"context"
	"os"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"lxd-hostnet/src/host/events"
	"lxd-hostnet/src/host/program"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/trace"
)

// nativeName is a table's family, as nft spells it, and its name.
type nativeName struct{ family, name string }

var familyNames = map[nftables.TableFamily]string{
	nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet", nftables.TableFamilyBridge: "bridge",
}

var iptablesFamilies = map[rules.Family]string{rules.IPv4: "ip", rules.IPv6: "ip6"}

// hookedChains lists, for each table that has a chain, those that the kernel calls. It runs no program, and reads no rule.
func hookedChains(ctx context.Context) map[nativeName][]string {
	hooked, conn := map[nativeName][]string{}, &nftables.Conn{}
	if proc := program.Proc(ctx); proc != "/proc/self" {
		namespace, err := os.Open(proc + "/ns/net")
		if err != nil {
			return hooked
		}
		defer namespace.Close()
		conn.NetNS = int(namespace.Fd())
	}
	chains, _ := conn.ListChains() // a kernel without nftables has none
	for _, chain := range chains {
		table := nativeName{familyNames[chain.Table.Family], chain.Table.Name}
		if chain.Hooknum != nil {
			hooked[table] = append(hooked[table], chain.Name)
		} else if hooked[table] == nil {
			hooked[table] = []string{}
		}
	}
	return hooked
}

// byIPTables reports whether iptables makes a chain of this name in this table.
func (t nativeName) byIPTables(chain string) bool {
	return (t.family == "ip" || t.family == "ip6") && slices.Contains([]string{"raw", "mangle", "nat", "filter", "security"}, t.name) &&
		slices.Contains([]string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"}, chain)
}

// readNative leaves out the elements of named sets, which can be millions. The words of rules take a second listing.
func readNative(ctx context.Context, table nativeName, worded bool) (*trace.Table, error) {
	listed, err := program.Run(ctx, nil, "nft", "--json", "--terse", "list", "table", table.family, table.name)
	if err != nil {
		return nil, err
	}
	var words string
	if worded {
		words, _ = program.Run(ctx, nil, "nft", "--handle", "--stateless", "--terse", "list", "table", table.family, table.name)
	}
	return trace.ReadNative(listed, words)
}

func hasNFT() bool {
	_, err := program.Find("nft")
	return err == nil
}

// DropTable deletes a table of the nft backend if it is unused. iptables creates tables by itself, and has no command for this.
func DropTable(ctx context.Context, id rules.TableID) error {
	dump, err := readBackend(ctx, id)
	if err != nil || !dump.Unused(id) || cmp.Or(id.Backend, defaultBackend()) != rules.NFT || !hasNFT() {
		return err
	}
	_, err = program.Run(ctx, nil, "nft", "delete", "table", iptablesFamilies[id.Family], string(id.Name))
	return err
}

// Watch calls changed after any change to nftables, until ctx ends. The legacy backend sends no events.
func Watch(ctx context.Context, changed func()) error {
	return events.Subscription{Protocol: unix.NETLINK_NETFILTER, Groups: []uint{unix.NFNLGRP_NFTABLES}}.Watch(ctx, changed)
}
