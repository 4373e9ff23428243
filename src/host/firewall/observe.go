package firewall

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/program"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/trace"
)

// Observe reads the rules of both of iptables' backends and of nftables, and our sets. Worded asks for the text of native rules.
func Observe(ctx context.Context, families []rules.Family, worded bool) (facts.Firewall, error) {
	observed := facts.Firewall{Backend: defaultBackend(), Rules: rules.Dump{}, Unusable: map[rules.Family]error{}}
	hooked := hookedChains(ctx)
	var mutex sync.Mutex
	var reading sync.WaitGroup
	readRules := func(id rules.TableID) {
		dump, err := readBackend(ctx, id)
		mutex.Lock()
		defer mutex.Unlock()
		if maps.Copy(observed.Rules, dump); err != nil && id.Backend == "" {
			observed.Unusable[id.Family] = err
		}
	}
	readTable := func(name nativeName) {
		table, err := readNative(ctx, name, worded)
		mutex.Lock()
		defer mutex.Unlock()
		if err == nil {
			observed.Native = append(observed.Native, table)
		} else if _, stillThere := hookedChains(ctx)[name]; stillThere {
			observed.Unread = append(observed.Unread, name.family+" "+name.name)
		}
	}
	for _, family := range families {
		reading.Go(func() { readRules(rules.TableID{Family: family}) })
		if other := observed.Backend.Other(); inUse(ctx, other, family, hooked) {
			reading.Go(func() { readRules(rules.TableID{Family: family, Backend: other}) })
		}
	}
	var leftToIPTables []nativeName
	for name, chains := range hooked {
		switch {
		case name.family == "" || len(chains) == 0:
		case name.family == "bridge":
			if name.name != "hostnet" && name.name != "lxd" {
				observed.BridgeTables = append(observed.BridgeTables, "bridge "+name.name)
			}
		case slices.ContainsFunc(chains, func(chain string) bool { return !name.byIPTables(chain) }):
			reading.Go(func() { readTable(name) })
		default:
			leftToIPTables = append(leftToIPTables, name)
		}
	}
	sets, err := ownSets()
	_, hasTags := hooked[nativeName{"bridge", "hostnet"}]
	tags, tagPorts := observeTagFilter(ctx, hasTags)
	var saved []facts.SavedRules
	if len(sets) > 0 || worded {
		saved = Saved()
	}
	reading.Wait()
	for _, name := range leftToIPTables {
		// iptables passes over a table of its own to which nft has added a rule.
		listed := func(id rules.TableID) bool {
			return iptablesFamilies[id.Family] == name.family && string(id.Name) == name.name && observed.BackendOf(id) == rules.NFT
		}
		if !slices.ContainsFunc(observed.Rules.IDs(), listed) {
			readTable(name)
		}
	}
	observed.Sets, observed.TagGuard, observed.LXDChains = sets, tags, hooked[lxdTable]
	observed.TagPorts, observed.Saved = tagPorts, saved
	slices.SortFunc(observed.Native, func(a, b *trace.Table) int { return strings.Compare(a.Name, b.Name) })
	slices.Sort(observed.Unread)
	slices.Sort(observed.BridgeTables)
	return observed, errors.Join(err, ctx.Err())
}

func defaultBackend() rules.Backend {
	path, err := program.Find("iptables")
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err == nil && !strings.Contains(filepath.Base(path), "nft") {
		return rules.Legacy
	}
	return rules.NFT
}

// inUse reports whether a backend has any table, without the cost of asking its command.
func inUse(ctx context.Context, backend rules.Backend, family rules.Family, hooked map[nativeName][]string) bool {
	if backend == rules.Legacy {
		names, _ := os.ReadFile(program.Proc(ctx) + "/net/" + iptablesFamilies[family] + "_tables_names")
		return len(names) > 0
	}
	for name := range hooked {
		if name.family == iptablesFamilies[family] && name.byIPTables("OUTPUT") {
			return true
		}
	}
	return false
}
