package link

import (
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"lxd-hostnet/src/facts"
)

// Fixed picks each link's global addresses that never expire.
func Fixed(all map[string]facts.Layer3) map[string][]netip.Prefix {
	fixed := map[string][]netip.Prefix{}
	for name, layer3 := range all {
		for _, address := range layer3.Addresses {
			if nl.DeserializeIfAddrmsg(address.Raw).Flags&unix.IFA_F_PERMANENT != 0 && address.Prefix.Addr().IsGlobalUnicast() {
				fixed[name] = append(fixed[name], address.Prefix)
			}
		}
	}
	return fixed
}
