package plan

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// A step is drift if what it asks for was already so, earlier in this boot.
// Any other follows an instance, a peer, a boot or new config, and is never held back.

const (
	// freeRepairs in quick succession are made at once. Each later one waits twice as long, up to longestWait.
	freeRepairs = 5
	longestWait = 32 * time.Second
	// calm is how long a repair must last for the count to start again.
	calm = 2 * time.Minute
)

// upkeep is how something of ours is looked after.
type upkeep int

const (
	// ordinary is repaired as the drift option says.
	ordinary upkeep = iota
	// vital enforces the allowlist, so it is always repaired, and at once.
	vital
	// restored is never made anew, only put back as it was earlier in this boot.
	restored
)

// keep plans something of ours, which is to be as want. It holds back those steps that mend drift, if they must wait.
func (p *planner) keep(subject string, how upkeep, want any, plan func()) {
	planned, undo := len(p.Steps), slices.Clone(p.Undo)
	plan()
	if p.config.Idle() && how != restored {
		return
	}
	takeBack := func() []Step {
		steps := slices.Clone(p.Steps[planned:])
		p.Steps, p.Undo = p.Steps[:planned], undo
		return steps
	}
	item, digest := p.keptBefore()[subject], digestOf(want)
	if p.host.Now.Sub(item.At) > calm {
		item.Repairs, item.At = 0, time.Time{}
	}
	drifted, retried := item.Digest == digest, item.Pending == digest
	switch {
	case len(p.Steps) == planned:
		item.Digest, item.Pending = digest, ""
	case !drifted && how == restored:
		takeBack()
	case !drifted && !retried:
		item.Digest, item.Pending = "", digest
	case p.insists():
		item.Repairs, item.At = 0, time.Time{}
	case how != vital && (drifted && p.config.Spec.Drift == spec.ReportDrift || p.host.Now.Before(item.At.Add(backOff(item.Repairs)))):
		p.Held = append(p.Held, takeBack()...)
	default:
		if item.Repairs, item.At = item.Repairs+1, p.host.Now.UTC(); drifted {
			p.Memory.Repairs++
		}
	}
	if item.Repairs > freeRepairs && item.Pending != "" {
		p.report(Warning, spec.Error{Cause: "attempts to set up " + subject + " keep failing, and back off", Fix: "see why with `hostnet apply`"})
	} else if item.Repairs > freeRepairs {
		// It comes first, since a status line has room for one warning.
		p.Problems = slices.Insert(p.Problems, 0, Problem{Warning, spec.Error{
			Option: spec.Drift, Cause: "something keeps undoing our repair of " + subject,
			Fix: "stop the program that changes it; repairs back off meanwhile, except those of the allowlist",
		}})
	}
	if p.kept[subject] = item; item == (state.Item{}) {
		delete(p.kept, subject)
	}
}

func backOff(repairs int) time.Duration {
	if repairs <= freeRepairs {
		return 0
	}
	return min(time.Second<<min(repairs-freeRepairs, 10), longestWait)
}

// insists reports whether someone has asked for this plan, by new config or a plain apply.
func (p *planner) insists() bool { return p.sweeps || !p.repairing && !p.config.Equal(p.committed) }

func (p *planner) keptBefore() map[string]state.Item {
	if p.memory.Kept.BootID != p.host.BootID {
		return nil
	}
	return p.memory.Kept.Items
}

// keepAsBefore remembers something that this plan can't judge.
func (p *planner) keepAsBefore(subject string) {
	if item, was := p.keptBefore()[subject]; was {
		p.kept[subject] = item
	}
}

// rememberKept forgets what is no longer ours, unless part of the host could not be judged.
func (p *planner) rememberKept() {
	if p.config.Idle() {
		return
	}
	items := map[string]state.Item{}
	if p.host.LXD == nil || p.links.held || p.routing.held {
		maps.Copy(items, p.keptBefore())
	}
	if maps.Copy(items, p.kept); len(items) > 0 {
		p.Memory.Kept = state.Kept{BootID: p.host.BootID, Items: items}
	}
}

func digestOf(want any) string {
	hash := sha256.New()
	_ = json.NewEncoder(hash).Encode(want) // plain data always encodes
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}
