package firewall

import (
	"context"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/program"
)

// tagTable drops frames to instances that have two VLAN tags, of which one is VLAN 0. An instance strips such
// tags, while br_netfilter looks past only one. Offsets are in bits: the two types, and the two VLAN IDs.
const tagTable = `table bridge hostnet {
	chain HOSTNET-TAGS {
		type filter hook forward priority -250; policy accept;
		@ll,96,16 { 0x8100, 0x88a8 } @ll,128,16 { 0x8100, 0x88a8 } @ll,116,12 0 goto HOSTNET-HIDDEN
		@ll,96,16 { 0x8100, 0x88a8 } @ll,128,16 { 0x8100, 0x88a8 } @ll,148,12 0 goto HOSTNET-HIDDEN
	}
	chain HOSTNET-HIDDEN {
		oifname "veth*" drop
		oifname "tap*" drop
	}
}
`

func tagGuard(ctx context.Context) facts.TagGuard {
	if _, err := program.Find("nft"); err != nil {
		return facts.TagGuardImpossible
	}
	listed, err := program.Run(ctx, nil, "nft", "list", "table", "bridge", "hostnet")
	if err != nil {
		return facts.TagGuardAbsent
	}
	// nft prints raw matches differently from release to release, so only the verdicts are compared.
	for _, verdict := range []string{"goto HOSTNET-HIDDEN", " drop", "accept"} {
		if strings.Count(listed, verdict) != strings.Count(tagTable, verdict) {
			return facts.TagGuardDamaged
		}
	}
	return facts.TagGuardIntact
}

// GuardTags loads or removes the table, in one transaction.
func GuardTags(ctx context.Context, on bool) error {
	if !on {
		return replaceTable(ctx, "bridge", "")
	}
	return replaceTable(ctx, "bridge", tagTable)
}

// Text lists the rules of other people, in every backend that can be read, a line each.
func Text(ctx context.Context) []string {
	var lines []string
	for _, argv := range [][]string{{"iptables-nft-save"}, {"ip6tables-nft-save"}, {"iptables-legacy-save"}, {"ip6tables-legacy-save"}, {"nft", "--stateless", "--terse", "list", "ruleset"}} {
		out, _ := program.Run(ctx, nil, argv[0], argv[1:]...)
		ours := false
		for line := range strings.Lines(out) {
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "chain ") {
				ours = strings.HasPrefix(line, "chain HOSTNET-")
			}
			if !ours && !strings.HasPrefix(line, "-A HOSTNET-") {
				lines = append(lines, line)
			}
		}
	}
	return lines
}
