package rules

import (
	"crypto/sha256"
	"fmt"
	"net/netip"

	"lxd-hostnet/src/spec"
)

// SetPrefix starts the name of each of our sets.
const SetPrefix = "hostnet-"

// Set is an ipset of networks.
type Set struct {
	Name    string         `json:"name"`
	Family  Family         `json:"family"`
	Members []netip.Prefix `json:"members"` // sorted
}

// NewSet returns the set of those prefixes that are of the family. Its name comes from
// its members, so a new list is a new set, and one load of rules switches lists atomically.
func NewSet(family Family, prefixes []netip.Prefix) Set {
	var members []netip.Prefix
	for _, prefix := range prefixes {
		if family.Has(prefix.Addr()) {
			members = append(members, prefix)
		}
	}
	members = spec.Disjoint(members)
	if len(members) == 1 && members[0].Bits() == 0 {
		members = halves(members[0].Addr()) // ipset can't hold a /0
	}
	hash := sha256.New()
	var buffer []byte
	for _, member := range members {
		buffer = append(member.AppendTo(buffer[:0]), ',')
		hash.Write(buffer)
	}
	return Set{Name: fmt.Sprintf("%s%s-%x", SetPrefix, family[2:], hash.Sum(nil)[:10]), Family: family, Members: members}
}

func halves(zero netip.Addr) []netip.Prefix {
	bytes := zero.AsSlice()
	bytes[0] = 0x80
	upper, _ := netip.AddrFromSlice(bytes)
	return []netip.Prefix{netip.PrefixFrom(zero, 1), netip.PrefixFrom(upper, 1)}
}
