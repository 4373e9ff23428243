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

func tagGuard(ctx context.Context, exists bool) facts.TagGuard {
	if !hasNFT() {
		return facts.TagGuardImpossible
	} else if !exists {
		return facts.TagGuardAbsent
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
