package rules

import (
	"fmt"
	"slices"
	"strings"
)

// Update is the least that turns one table into another. Apply it in the order of its fields.
type Update struct {
	RemoveJumps []Jump
	Script      string // for `iptables-restore --noflush --counters`; empty if no chain differs
	AddJumps    []Jump
}

// Empty reports whether the tables were the same.
func (u Update) Empty() bool {
	return len(u.RemoveJumps) == 0 && u.Script == "" && len(u.AddJumps) == 0
}

// Diff compares what is loaded with what is wanted. Rules that stay keep their counters.
func Diff(have, want *Table) Update {
	update := Update{RemoveJumps: slices.Clone(have.Jumps)}
	for _, jump := range want.Jumps {
		if at := slices.Index(update.RemoveJumps, jump); at >= 0 {
			update.RemoveJumps = slices.Delete(update.RemoveJumps, at, at+1)
		} else {
			update.AddJumps = append(update.AddJumps, jump)
		}
	}

	var changed, stale []string
	for _, chain := range want.chainNames() {
		if loaded, ok := have.Chains[chain]; !ok || !slices.EqualFunc(loaded, want.Chains[chain], sameRule) {
			changed = append(changed, chain)
		}
	}
	for _, chain := range have.chainNames() {
		if _, ok := want.Chains[chain]; !ok {
			stale = append(stale, chain)
		}
	}
	if len(changed)+len(stale) > 0 {
		update.Script = script(have, want, changed, stale)
	}
	return update
}

func script(have, want *Table, changed, stale []string) string {
	var out strings.Builder
	fmt.Fprintf(&out, "*%s\n", want.ID.Name)
	counted := map[string]Rule{}
	for _, chain := range slices.Concat(changed, stale) {
		fmt.Fprintf(&out, ":%s - [0:0]\n", chain) // creates it, or empties it
		for _, rule := range have.Chains[chain] {
			if rule.Packets > 0 {
				counted[meaning(rule.Text)] = rule
			}
		}
	}
	for _, chain := range changed {
		for _, rule := range want.Chains[chain] {
			var old Rule
			if len(counted) > 0 {
				key := meaning(rule.Text)
				old = counted[key]
				delete(counted, key)
			}
			fmt.Fprintf(&out, "[%d:%d] -A %s %s\n", old.Packets, old.Bytes, chain, rule.Text)
		}
	}
	for _, chain := range stale {
		fmt.Fprintf(&out, "-X %s\n", chain)
	}
	out.WriteString("COMMIT\n")
	return out.String()
}
