package spec

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
)

// Netmask finds an entry that was meant as the mask of an address, and that reads as one more address.
// The parser takes it, since configs have been stored with one.
func (s Sources) Netmask() *Error {
	for _, entry := range s.prefixes {
		mask := entry.Addr()
		bits, size := net.IPMask(mask.AsSlice()).Size()
		if !mask.Is4() || !entry.IsSingleIP() || size == 0 || bits < 8 {
			continue
		}
		var first, aligned netip.Prefix
		for _, other := range s.prefixes {
			if network := netip.PrefixFrom(other.Addr(), bits).Masked(); other.Addr().Is4() && other.IsSingleIP() && other != entry {
				if first = cmp.Or(first, network); network.Addr() == other.Addr() {
					aligned = cmp.Or(aligned, network)
				}
			}
		}
		example := fmt.Sprint("ADDRESS/", bits)
		if first.IsValid() {
			example = cmp.Or(aligned, first).String()
		}
		return &Error{Entry: mask.String(), Cause: "that is a netmask, which here is one more address", Fix: "write a CIDR in place of the pair, as in " + example}
	}
	return nil
}

// Netmasks is Netmask for each list of the config.
func (c Config) Netmasks() (found []*Error) {
	check := func(option Name, sources Sources) {
		if mistake := sources.Netmask(); mistake != nil {
			mistake.Option = option
			found = append(found, mistake)
		}
	}
	check(FirewallAllowlist, c.Spec.Allowlist)
	for _, line := range c.Spec.Forwards {
		check(Expose, line.From)
	}
	check(ExposeController, c.Tagged().Allow)
	for _, name := range slices.SortedFunc(maps.Keys(c.Override.Named), Ref.Compare) {
		check(ExposeController, c.Override.Named[name].Allow)
	}
	return found
}
