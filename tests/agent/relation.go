package agent

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/tests/agent/charmfile"
)

// bag is one unit's or application's data. Its revision lets units notice changes.
type bag struct {
	data     map[string]string
	revision int
	lost     bool
}

// merged returns the data after a write, in which an empty value deletes.
func (b *bag) merged(changes map[string]string) map[string]string {
	data := map[string]string{}
	maps.Copy(data, b.data)
	maps.Copy(data, changes)
	maps.DeleteFunc(data, func(_, value string) bool { return value == "" })
	return data
}

func (b *bag) write(changes map[string]string) {
	if data := b.merged(changes); !maps.Equal(data, b.data) {
		b.data = data
		b.revision++
	}
}

// relation joins an application to itself, to a principal application, or to another subordinate.
type relation struct {
	id        int
	app       *Application
	endpoint  string
	remoteApp string
	// bags are keyed by unit or application name, and outlive their units.
	bags map[string]*bag
	// present holds the units that others can see.
	present map[string]bool
	// beside means that the other end is a subordinate of the same principals.
	beside bool
	// removed relations are left by each unit, and entered by none.
	removed bool
}

func (r *relation) String() string { return fmt.Sprintf("%s:%d", r.endpoint, r.id) }

func (r *relation) isPeer() bool { return r.remoteApp == r.app.name }

// involves reports whether the unit takes part in the relation.
func (r *relation) involves(u *Unit) bool {
	_, declared := u.charm.Endpoints[r.endpoint]
	return r.app == u.app && declared && !r.removed && (r.isPeer() || r.beside || u.principal.app == r.remoteApp)
}

// counterpart names the one unit that u sees in a relation of container scope.
func (r *relation) counterpart(u *Unit) string {
	_, number, _ := strings.Cut(u.principal.name, "/")
	return r.remoteApp + "/" + number
}

// remotes lists the units that u can see: its peers, or only its counterpart.
func (r *relation) remotes(u *Unit) []string {
	switch {
	case r.removed:
		return nil
	case !r.isPeer():
		return []string{r.counterpart(u)}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.present)), func(name string) bool { return name == u.name })
}

// enter makes a unit visible, with the keys that Juju writes for it.
func (r *relation) enter(unit string, address netip.Addr) {
	data := map[string]string{
		"ingress-address": address.String(),
		"egress-subnets":  netip.PrefixFrom(address, address.BitLen()).String(),
	}
	if r.app.model.options.Version.is36() {
		data["private-address"] = address.String()
	}
	r.bags[unit], r.present[unit] = &bag{data: data}, true
}

// view is what one unit's hooks have told it about a relation.
type view struct {
	// seen maps each joined unit to the revision of its last changed hook.
	seen    map[string]int
	seenApp int
}

// unseen marks a unit that has joined and awaits its first changed hook.
const unseen = -1

func (a *Application) relationLocked(endpoint, remoteApp string) *relation {
	for _, r := range a.model.relations {
		if r.app == a && r.endpoint == endpoint && r.remoteApp == remoteApp && !r.removed {
			return r
		}
	}
	return nil
}

func (a *Application) relateLocked(endpoint, remoteApp string) {
	m := a.model
	if a.relationLocked(endpoint, remoteApp) != nil {
		return
	}
	m.relations = append(m.relations, &relation{
		id: len(m.relations), app: a, endpoint: endpoint, remoteApp: remoteApp,
		bags: map[string]*bag{a.name: {}, remoteApp: {}}, present: map[string]bool{},
	})
}

func (a *Application) relatePeersLocked() {
	for _, name := range slices.Sorted(maps.Keys(a.charm.Endpoints)) {
		if a.charm.Endpoints[name].Role == charmfile.Peers {
			a.relateLocked(name, a.name)
		}
	}
}

// RelationData returns the unit's committed data on an endpoint.
func (u *Unit) RelationData(endpoint string) map[string]string {
	return u.app.relationData(endpoint, u.name)
}

// RelationData returns the application's committed data on an endpoint.
func (a *Application) RelationData(endpoint string) map[string]string {
	return a.relationData(endpoint, a.name)
}

func (a *Application) relationData(endpoint, owner string) map[string]string {
	a.model.mu.Lock()
	defer a.model.mu.Unlock()
	for _, r := range a.model.relations {
		if r.app == a && r.endpoint == endpoint && r.bags[owner] != nil && !r.removed {
			return r.bags[owner].merged(nil)
		}
	}
	return nil
}

// relationsLocked lists the relations whose created hook has run, and whose
// broken hook has not.
func (u *Unit) relationsLocked() []*relation {
	return slices.DeleteFunc(slices.Clone(u.model.relations), func(r *relation) bool { return u.views[r] == nil })
}

// leaveRelationsLocked hides the unit from other units. Juju 4.0 goes on listing it to its peers, who get no departed hook.
func (u *Unit) leaveRelationsLocked() {
	for _, r := range u.model.relations {
		if !r.isPeer() || !u.model.options.Version.is40() {
			delete(r.present, u.name)
		}
	}
}

// LoseData makes relation-get fail for a removed unit's data, though Juju 4.0 still lists the unit. No hook runs.
func (u *Unit) LoseData() {
	u.model.locked(func() {
		for _, r := range u.model.relations {
			if b := r.bags[u.name]; b != nil && u.gone {
				b.lost = true
			}
		}
	})
}
