package spec

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

type sourcesKind uint8

const (
	sourcesUnset sourcesKind = iota
	sourcesAny
	sourcesListed
)

// Sources says who may connect from outside the host. The zero value is unset.
type Sources struct {
	kind     sourcesKind
	prefixes []netip.Prefix // sorted and disjoint
}

// Nobody admits no outside source.
func Nobody() Sources { return Sources{kind: sourcesListed} }

// Listed admits just these networks.
func Listed(prefixes []netip.Prefix) Sources {
	return Sources{kind: sourcesListed, prefixes: Disjoint(slices.Clone(prefixes))}
}

// IsZero reports whether nothing was said.
func (s Sources) IsZero() bool { return s.kind == sourcesUnset }

// Restricted reports whether only the Prefixes are admitted.
func (s Sources) Restricted() bool { return s.kind == sourcesListed }

// Prefixes lists the admitted networks of restricted sources.
func (s Sources) Prefixes() []netip.Prefix { return s.prefixes }

// Or returns s, or fallback where s is unset.
func (s Sources) Or(fallback Sources) Sources {
	if s.IsZero() {
		return fallback
	}
	return s
}

// Admits reports whether addr may connect.
func (s Sources) Admits(addr netip.Addr) bool { return !s.Restricted() || s.holder(addr).IsValid() }

// holder returns the prefix that holds addr, if one does.
func (s Sources) holder(addr netip.Addr) netip.Prefix {
	i, found := slices.BinarySearchFunc(s.prefixes, addr, func(p netip.Prefix, a netip.Addr) int {
		return p.Addr().Compare(a)
	})
	switch {
	case found:
		return s.prefixes[i]
	case i > 0 && s.prefixes[i-1].Contains(addr):
		return s.prefixes[i-1]
	}
	return netip.Prefix{}
}

func (s Sources) String() string {
	switch {
	case s.kind == sourcesUnset:
		return ""
	case s.kind == sourcesAny:
		return "any"
	case len(s.prefixes) == 0:
		return "none"
	}
	texts := make([]string, len(s.prefixes))
	for i, prefix := range s.prefixes {
		texts[i] = formatPrefix(prefix)
	}
	return strings.Join(texts, ",")
}

// MarshalText returns the normal spelling.
func (s Sources) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText parses any spelling.
func (s *Sources) UnmarshalText(text []byte) error {
	parsed, err := parseSources(cleanText(string(text)))
	if err != nil {
		return err
	}
	*s = parsed
	return nil
}

func parseSources(text string) (Sources, *Error) {
	if text == "" {
		return Sources{}, nil
	}
	entries := splitList(text)
	switch {
	case len(entries) == 0:
		return Sources{}, noSources(text)
	case len(entries) > MaxSources:
		return Sources{}, &Error{
			Cause: fmt.Sprintf("%d entries, and the limit is %d", len(entries), MaxSources),
			Fix:   "merge addresses into CIDRs",
		}
	case len(entries) == 1 && strings.EqualFold(entries[0], "any"):
		return Sources{kind: sourcesAny}, nil
	case len(entries) == 1 && strings.EqualFold(entries[0], "none"):
		return Nobody(), nil
	}
	prefixes := make([]netip.Prefix, len(entries))
	for i, entry := range entries {
		if strings.EqualFold(entry, "any") || strings.EqualFold(entry, "none") {
			return Sources{}, &Error{Entry: entry, Cause: "can't be mixed with other entries", Fix: "write it alone, or remove it"}
		}
		var err *Error
		if prefixes[i], err = parsePrefix(entry); err != nil {
			return Sources{}, err
		}
		if addr := prefixes[i].Addr(); addr.IsUnspecified() && prefixes[i].IsSingleIP() {
			return Sources{}, &Error{
				Entry: entry, Cause: "no client has this address, so it admits nobody",
				Fix: fmt.Sprintf("write %s/0 for everyone of that IP version, or any", addr),
			}
		}
	}
	return Sources{kind: sourcesListed, prefixes: Disjoint(prefixes)}, nil
}

// noSources refuses a list whose entries were all commented out, since reading it as empty would admit everyone.
func noSources(text string) *Error {
	return &Error{
		Entry: text, Cause: "has only comments or separators",
		Fix: `write none to admit nobody, or "" to admit everyone`,
	}
}

// Disjoint sorts prefixes in place and drops each one that another covers.
func Disjoint(prefixes []netip.Prefix) []netip.Prefix {
	slices.SortFunc(prefixes, func(a, b netip.Prefix) int {
		return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits())
	})
	kept := prefixes[:0]
	for _, prefix := range prefixes {
		if len(kept) == 0 || !kept[len(kept)-1].Contains(prefix.Addr()) {
			kept = append(kept, prefix)
		}
	}
	return kept
}
