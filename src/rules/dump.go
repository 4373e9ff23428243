package rules

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Dump is all the rules of the machine, whoever owns them.
type Dump map[TableID]*Listing

// Listing is all of one table.
type Listing struct {
	Chains   map[string][]Rule
	Policies map[string]string // of the built-in chains
}

// Read adds the output of one family's `iptables-save -c`.
func (d Dump) Read(family Family, saved string) {
	var listing *Listing
	for line := range strings.SplitSeq(saved, "\n") {
		switch {
		case strings.HasPrefix(line, "*"):
			listing = &Listing{Chains: map[string][]Rule{}, Policies: map[string]string{}}
			d[TableID{family, TableName(line[1:])}] = listing
		case listing == nil:
		case strings.HasPrefix(line, ":"):
			chain, rest, _ := strings.Cut(line[1:], " ")
			listing.Chains[chain] = nil
			if policy, _, _ := strings.Cut(rest, " "); policy != "-" {
				listing.Policies[chain] = policy
			}
		case strings.HasPrefix(line, "["):
			var rule Rule
			counters, rest, _ := strings.Cut(line, " -A ")
			_, _ = fmt.Sscanf(counters, "[%d:%d]", &rule.Packets, &rule.Bytes) // counters are a courtesy
			chain, text, _ := strings.Cut(rest, " ")
			rule.Text = strings.TrimSpace(text)
			listing.Chains[chain] = append(listing.Chains[chain], rule)
		}
	}
}

// Owned returns one owner's part of a table.
func (d Dump) Owned(id TableID, owner Owner) *Table {
	table := NewTable(id, owner)
	listing := d[id]
	if listing == nil {
		return table
	}
	for _, chain := range slices.Sorted(maps.Keys(listing.Chains)) {
		if owner.Owns(chain) {
			table.Chains[chain] = listing.Chains[chain]
			continue
		}
		for _, rule := range listing.Chains[chain] {
			if strings.Contains(rule.Text, string(owner)) && owner.Owns(rule.Target()) {
				table.Jumps = append(table.Jumps, Jump{From: chain, Rule: rule.Text})
			}
		}
	}
	return table
}

// UnusedBut reports whether the table exists and holds nothing but the owner's part.
func (d Dump) UnusedBut(id TableID, owner Owner) bool {
	listing := d[id]
	if listing == nil {
		return false
	}
	for chain, rules := range listing.Chains {
		foreign := slices.ContainsFunc(rules, func(rule Rule) bool { return !owner.Owns(rule.Target()) })
		if !owner.Owns(chain) && (foreign || listing.Policies[chain] != "ACCEPT") {
			return false
		}
	}
	return true
}

// Unused reports whether the table exists but does nothing.
func (d Dump) Unused(id TableID) bool { return d.UnusedBut(id, Host) && d.Owned(id, Host).Empty() }
