// Package plan decides what must change on a host. It is pure: dry run, apply,
// repair and removal are all Build, on different input.
package plan

import (
	"fmt"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Plan is the way from what a host has to what its config asks.
type Plan struct {
	Steps []Step
	// Undo, run in order, takes back any first few of the Steps.
	Undo     []Step
	Problems []Problem

	// Notes is what the operator should know before making the change.
	Notes []string
	// Relinks means that the Steps change links or routes, and so need the guard.
	Relinks bool
	// NeedsSetup means that this plan is incomplete: build it again, from facts with their Setup.
	NeedsSetup bool
	// Staying says which networks of an earlier mode stay, and for whom.
	Staying []string

	Attachment  Attachment
	Forwards    []Forward
	Controllers []Controller
	// Waiting means that the config needs LXD, which did not answer.
	Waiting bool
	// Memory is to be stored once the Steps have run.
	Memory state.Memory

	config    spec.Config
	inventory inventory
}

// planner holds the input of Build, and the plan so far.
type planner struct {
	Plan
	committed spec.Config
	memory    state.Memory
	host      facts.Facts
	repairing bool
	sweeps    bool

	links  relinking
	shared []string // the sharedBridges
}

// Build plans for wanted, on a host where committed is in force.
func Build(wanted state.State, committed spec.Config, host facts.Facts) Plan {
	return planFor(&planner{committed: committed, host: host}, wanted)
}

// Repair is Build for the committed config, with nobody watching: it leaves the uplink alone.
func Repair(committed state.State, host facts.Facts) Plan {
	return planFor(&planner{committed: committed.Config, host: host, repairing: true}, committed)
}

func planFor(p *planner, wanted state.State) Plan {
	p.config, p.memory = wanted.Config, wanted.Memory
	p.sweeps = wanted.Sweep
	p.Waiting = p.host.LXD == nil && !p.config.Idle()
	p.recallLXD()
	p.decideMode()
	p.shared = p.sharedBridges()
	p.resolveForwards()
	p.checkFilter()

	p.planFirewall()
	p.planProfileReturns()
	p.planLinks()
	p.planMTU()
	p.planBridgeFilter()
	p.planMacvlanPath()
	p.planHairpins()
	p.planMappings()
	p.planProfileSwitches()
	p.planUnpins()

	p.noteBorrowedBridges()
	p.checkPlacement()
	return p.Plan
}

func (p *planner) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// recallLXD falls back on LXD's last answer: silence is not "no instances".
// After a reboot its addresses mean nothing, so only the filter is built from it.
func (p *planner) recallLXD() {
	var lxd facts.LXD
	switch remembered := p.memory.LXD; {
	case p.host.LXD != nil:
		lxd = *p.host.LXD
		if remembered != nil && p.memory.BootID == p.host.BootID {
			lxd = lxd.FilledFrom(*remembered)
		}
	case remembered == nil:
		p.inventory = newInventory(lxd, p.host.Network)
		return
	case p.memory.BootID == p.host.BootID:
		lxd = *remembered
	default:
		lxd = remembered.AfterReboot()
	}
	p.inventory = newInventory(lxd, p.host.Network)
	if !p.config.Idle() || lxd.Marked() {
		p.Memory.LXD, p.Memory.BootID = &lxd, p.host.BootID
	}
}

// add plans a step, with the steps that take it back.
func (p *planner) add(step Step, undo ...Step) {
	p.Steps = append(p.Steps, step)
	p.Undo = slices.Insert(p.Undo, 0, undo...)
}
