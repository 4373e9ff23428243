package facts

import (
	"slices"
	"strings"

	"lxd-hostnet/src/trace"
)

// NativeDNAT lists the rules of nftables' own tables, other than LXD's, that send connections elsewhere.
func (f Firewall) NativeDNAT() []trace.Place {
	var found []trace.Place
	for _, table := range f.Native {
		for _, place := range table.Translations() {
			words := strings.Fields(place.Rule)
			if table.Name != "inet lxd" && (slices.Contains(words, "dnat") || slices.Contains(words, "redirect")) {
				found = append(found, place)
			}
		}
	}
	return found
}
