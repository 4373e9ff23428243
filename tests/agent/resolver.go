package agent

import (
	"maps"
	"slices"
)

// The hooks that the agent treats specially.
const (
	install               = "install"
	start                 = "start"
	configChanged         = "config-changed"
	upgradeCharm          = "upgrade-charm"
	leaderElected         = "leader-elected"
	leaderSettingsChanged = "leader-settings-changed"
	stop                  = "stop"
	remove                = "remove"
	// unknownHook stands for those that a later Juju will add.
	unknownHook = "added-in-a-later-juju"
)

// event is the suffix of a relation hook.
type event string

const (
	created  event = "created"
	joined   event = "joined"
	changed  event = "changed"
	departed event = "departed"
	broken   event = "broken"
)

// hook is a hook that is due.
type hook struct {
	name string
	// requested hooks come from Unit.requested, not from a change.
	requested bool

	relation                  *relation
	event                     event
	remoteUnit, departingUnit string
}

func relationHook(r *relation, e event, remoteUnit string) hook {
	return hook{name: r.endpoint + "-relation-" + string(e), relation: r, event: e, remoteUnit: remoteUnit}
}

// progress is what a unit's successful hooks have dealt with. The hooks that
// are due follow from how it differs from the model, so edits merge.
type progress struct {
	installed, started, rebooted bool
	dying, gone                  bool
	// electedTerm is the term for which leader-elected last ran.
	electedTerm        int
	seenLeaderSettings int
	// seenConfig is nil when config-changed is due whatever the config.
	seenConfig map[string]any
}

// dueLocked returns the hooks that may run next, in no promised order.
func (u *Unit) dueLocked() []hook {
	switch {
	case u.inError:
		return nil
	case u.unfinished != nil:
		return []hook{*u.unfinished}
	case !u.installed:
		return []hook{{name: install}}
	}
	if due := u.justJoinedLocked(); due != nil {
		return due
	}
	switch {
	case u.dying:
		return u.removalLocked()
	case u.rebooted:
		return []hook{{name: start}}
	case u.charm != u.app.charm:
		return []hook{{name: upgradeCharm}}
	}
	for _, stage := range []func() []hook{u.newRelationsLocked, u.lifecycleLocked, u.relationChangesLocked} {
		if due := stage(); due != nil {
			return due
		}
	}
	if len(u.requested) > 0 {
		return []hook{{name: u.requested[0], requested: true}}
	}
	return nil
}

// justJoinedLocked returns the changed hook that at once follows a joined.
func (u *Unit) justJoinedLocked() []hook {
	for r, view := range u.views {
		for remote, revision := range view.seen {
			if revision == unseen {
				return []hook{relationHook(r, changed, remote)}
			}
		}
	}
	return nil
}

func (u *Unit) newRelationsLocked() (due []hook) {
	for _, r := range u.model.relations {
		if r.involves(u) && u.views[r] == nil {
			due = append(due, relationHook(r, created, ""))
		}
	}
	return due
}

func (u *Unit) lifecycleLocked() []hook {
	leads := u.app.leader == u
	switch {
	case leads && u.electedTerm != u.app.term:
		return []hook{{name: leaderElected}}
	case !leads && u.model.options.Version.is36() && u.seenLeaderSettings != u.app.leaderSettings.revision:
		return []hook{{name: leaderSettingsChanged}}
	case u.seenConfig == nil || !maps.Equal(u.seenConfig, u.app.configLocked(u.charm)):
		return []hook{{name: configChanged}}
	case !u.started:
		return []hook{{name: start}}
	}
	return nil
}

func (u *Unit) relationChangesLocked() (due []hook) {
	for _, r := range u.relationsLocked() {
		view, remotes := u.views[r], r.remotes(u)
		for _, remote := range remotes {
			if revision, known := view.seen[remote]; !known {
				due = append(due, relationHook(r, joined, remote))
			} else if revision != r.bags[remote].revision {
				due = append(due, relationHook(r, changed, remote))
			}
		}
		for _, remote := range slices.Sorted(maps.Keys(view.seen)) {
			if !slices.Contains(remotes, remote) {
				due = append(due, departure(r, remote, remote))
			}
		}
		if r.removed && len(view.seen) == 0 {
			due = append(due, relationHook(r, broken, ""))
		} else if !r.removed && view.seenApp != r.bags[r.remoteApp].revision {
			due = append(due, relationHook(r, changed, ""))
		}
	}
	return due
}

func (u *Unit) removalLocked() (due []hook) {
	for _, r := range u.relationsLocked() {
		remotes := slices.Sorted(maps.Keys(u.views[r].seen))
		for _, remote := range remotes {
			due = append(due, departure(r, remote, u.name))
		}
		if len(remotes) == 0 && !r.isPeer() {
			due = append(due, relationHook(r, broken, ""))
		}
	}
	switch {
	case due != nil:
		return due
	case u.started:
		return []hook{{name: stop}}
	}
	return []hook{{name: remove}}
}

func departure(r *relation, remoteUnit, departingUnit string) hook {
	h := relationHook(r, departed, remoteUnit)
	h.departingUnit = departingUnit
	return h
}

// beginLocked makes the changes that a hook sees from its start, and returns
// what to record if it succeeds. Whatever changes meanwhile stays due.
func (u *Unit) beginLocked(h hook) (record func()) {
	if u.dying {
		u.leaveRelationsLocked()
	}
	switch {
	case h.relation != nil:
		return u.beginRelationLocked(h)
	case h.requested:
		return func() { u.requested = u.requested[1:] }
	}
	config, term, leaderSettings := u.app.configLocked(u.charm), u.app.term, u.app.leaderSettings.revision
	return func() {
		switch h.name {
		case install:
			u.installed = true
		case upgradeCharm:
			u.seenConfig = nil
		case leaderElected:
			u.electedTerm, u.seenLeaderSettings = term, unseen
		case leaderSettingsChanged:
			u.seenLeaderSettings = leaderSettings
		case configChanged:
			u.seenConfig = config
			u.addSurprisesLocked()
		case start:
			u.started, u.rebooted = true, false
		case stop:
			u.started = false
		case remove:
			u.vanishLocked()
		}
	}
}

func (u *Unit) addSurprisesLocked() {
	for _, name := range []string{configChanged, unknownHook} {
		if u.model.surpriseLocked(3) {
			u.requested = append(u.requested, name)
		}
	}
}

func (u *Unit) beginRelationLocked(h hook) (record func()) {
	r := h.relation
	switch h.event {
	case created:
		u.views[r] = &view{seen: map[string]int{}}
		if r.bags[u.name] == nil {
			r.enter(u.name, u.address)
		}
		if !r.isPeer() {
			r.enter(r.counterpart(u), u.address)
		}
	case joined:
		u.views[r].seen[h.remoteUnit] = unseen
	case changed:
		if h.remoteUnit == "" {
			u.views[r].seenApp = r.bags[r.remoteApp].revision
		} else {
			u.views[r].seen[h.remoteUnit] = r.bags[h.remoteUnit].revision
		}
	case departed:
		delete(u.views[r].seen, h.remoteUnit)
	case broken:
		delete(u.views, r)
	}
	// If the hook fails it stays unfinished, and so runs again regardless.
	return func() {}
}
