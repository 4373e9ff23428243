package spec

import (
	"net/netip"
	"sort"

	"go4.org/netipx"
)

func (s Sources) set() *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, prefix := range s.prefixes {
		builder.AddPrefix(prefix)
	}
	set, _ := builder.IPSet() // parsed prefixes are valid
	return set
}

// Covers reports whether s admits every source that other does.
func (s Sources) Covers(other Sources) bool {
	if !s.Restricted() || !other.Restricted() {
		return !s.Restricted()
	}
	// Most prefixes lie in a single one of s, which spares building a set of a long list.
	var whole *netipx.IPSet
	for rest := other.prefixes; len(rest) > 0; {
		prefix := rest[0]
		if holder := s.holder(prefix.Addr()); holder.Contains(netipx.PrefixLastIP(prefix)) {
			rest = rest[sort.Search(len(rest), func(i int) bool { return !holder.Contains(rest[i].Addr()) }):]
			continue
		}
		rest = rest[1:]
		if !s.Admits(prefix.Addr()) {
			return false
		}
		if whole == nil {
			whole = s.set()
		}
		if !whole.ContainsPrefix(prefix) {
			return false
		}
	}
	return true
}

// Intersect returns the sources that both admit.
func (s Sources) Intersect(other Sources) Sources {
	switch {
	case other.Covers(s):
		return s
	case s.Covers(other):
		return other
	}
	var builder netipx.IPSetBuilder
	builder.AddSet(s.set())
	builder.Intersect(other.set())
	both, _ := builder.IPSet()
	return Sources{kind: sourcesListed, prefixes: both.Prefixes()}
}

// Union returns the sources that any of the lists admits. Each must be set.
func Union(lists ...Sources) Sources {
	if len(lists) == 1 {
		return lists[0]
	}
	var prefixes []netip.Prefix
	for _, list := range lists {
		if !list.Restricted() {
			return list
		}
		prefixes = append(prefixes, list.prefixes...)
	}
	return Sources{kind: sourcesListed, prefixes: Disjoint(prefixes)}
}
