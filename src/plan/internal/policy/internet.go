package policy

import (
	"net/netip"

	"go4.org/netipx"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/trace"
)

// internet is the addresses that a stranger can have.
var internet = map[rules.Family]*netipx.IPSet{
	rules.IPv4: setOf(
		parsePrefixes("0.0.0.0/0"),
		parsePrefixes("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16", "224.0.0.0/3"),
	),
	rules.IPv6: setOf(parsePrefixes("2000::/3"), nil),
}

func parsePrefixes(texts ...string) []netip.Prefix {
	prefixes := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		prefixes[i] = netip.MustParsePrefix(text)
	}
	return prefixes
}

func setOf(prefixes, except []netip.Prefix) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		builder.AddPrefix(prefix)
	}
	for _, prefix := range except {
		builder.RemovePrefix(prefix)
	}
	set, _ := builder.IPSet() // parsed prefixes are valid
	return set
}

// AdmitsEveryone reports whether sources hold all of the internet, in one family.
func AdmitsEveryone(sources spec.Sources, family rules.Family) bool {
	return !sources.Restricted() || len(setOf(internet[family].Prefixes(), sources.Prefixes()).Ranges()) == 0
}

// Stranger picks an address on the internet that only the lists which admit everyone admit, to try other people's rules with.
func (p *Policy) Stranger(family rules.Family) netip.Addr {
	lists := []spec.Sources{p.Allowlist}
	for _, grant := range p.Grants {
		lists = append(lists, grant.Sources)
	}
	var listed []netip.Prefix
	for _, sources := range lists {
		if !AdmitsEveryone(sources, family) {
			listed = append(listed, sources.Prefixes()...)
		}
	}
	usual, unlisted := trace.Stranger(family), setOf(internet[family].Prefixes(), listed)
	if ranges := unlisted.Ranges(); len(ranges) > 0 && !unlisted.Contains(usual) {
		return ranges[0].From()
	}
	return usual
}
