package spec

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
)

// Netmask finds an entry that was meant as the mask of an address, and that reads as one more address.
// The parser takes it, since configs have been stored with one.
func (s Sources) Netmask() *Error {
	for _, entry := range s.plain {
		mask := entry.Addr()
		bits, isMask := maskLength(mask)
		if !isMask || !entry.IsSingleIP() || bits < 8 {
			continue
		}
		var first, aligned netip.Prefix
		for _, other := range s.plain {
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
	for _, list := range c.Lists() {
		if mistake := list.Sources.Netmask(); mistake != nil {
			mistake.Option = list.Option
			found = append(found, mistake)
		}
	}
	return found
}

func maskLength(mask netip.Addr) (bits int, isMask bool) {
	bits, size := net.IPMask(mask.AsSlice()).Size()
	return bits, mask.Is4() && size > 0
}
