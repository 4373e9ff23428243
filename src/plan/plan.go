// Package plan decides what must change on a host. It is pure: dry run, apply,
// repair and removal are all Build, on different input.
package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/internal/apt"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Plan is the way from what a host has to what its config asks.
type Plan struct {
	Steps []Step
	// Undo, run in order, takes back any first few of the Steps.
	Undo     []Step
	Problems []Problem
	// Filter is the steps that would build the filter from nothing, whatever the host has.
	Filter []Step
	// Held is the repairs that wait, under drift=report or while backing off.
	Held []Step
	// Accepts names the foreign chains that drop by default, and in which we accept what the config needs.
	Accepts []string
	// Drops is those of the Problems that another firewall causes.
	Drops []Drop
	// Packages names those that some of the Problems ask to be installed.
	Packages []apt.Package

	// Notes is what the operator should know before making the change.
	Notes []string
	// Relinks means that the Steps change links or routes, and so need the guard.
	Relinks bool
	// NeedsSetup means that this plan is incomplete: build it again, from facts with their Setup.
	NeedsSetup bool
	// Paths is what to probe, for routed-tunnel=auto to decide.
	Paths []facts.Path
	Peers []Peer
	// Staying says which networks of an earlier mode stay, and for whom.
	Staying []string

	Attachment Attachment
	// Address is the one that peers know this host by.
	Address netip.Addr
	// Subnet is the one that peers should route to this host, if it has or will have one.
	Subnet      netip.Prefix
	Forwards    []Forward
	Controllers []Controller
	// Waiting means that the config needs LXD, which did not answer.
	Waiting bool
	// Memory is to be stored once the Steps have run.
	Memory state.Memory

	config         spec.Config
	inventory      inventory
	trustedSources []netip.Prefix
	firstJumpPort  uint16 // what a controller would get, while there is none
	// inherited is what each instance keeps of the restrictions on its former names, or from when it was exposed.
	inherited map[spec.Ref][]restriction
}

// planner holds the input of Build, and the plan so far.
type planner struct {
	Plan
	committed spec.Config
	memory    state.Memory
	host      facts.Facts
	repairing bool
	sweeps    bool

	kept    map[string]state.Item
	charm   state.Charm
	links   relinking
	routing routing
	leaving bool     // this plan tells the cluster that we are
	shared  []string // the sharedBridges

	// restricted is the restrictionsByName of the config, and restrictedBefore of the previous one.
	restricted, restrictedBefore map[spec.Ref][]restriction

	strays     []facts.Listener // the strayListeners
	proxyRules map[facts.DeviceID][]rules.NATRule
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
	p.sweeps, p.kept = wanted.Sweep, map[string]state.Item{}
	p.config, p.memory, p.charm = wanted.Config, wanted.Memory, wanted.Charm
	if !p.config.Idle() {
		p.Memory.Repairs = p.memory.Repairs
	}
	// A host with no LXD can still route to the instances of others.
	onlyRoutes := p.config.Spec.EffectiveMode() == spec.Routed && errors.Is(p.host.LXDError, facts.ErrNoLXD) && !p.config.ExposesControllers() && len(p.config.Spec.Forwards) == 0
	p.Waiting = p.host.LXD == nil && !p.config.Idle() && !onlyRoutes
	p.restricted = restrictionsByName(p.config)
	if wanted.Previous != nil {
		p.restrictedBefore = restrictionsByName(*wanted.Previous)
	}
	lxd := p.recallLXD()
	if wanted.Lost != "" {
		return p.leaveAlone(wanted)
	}
	p.inheritRestrictions()
	p.strays, p.proxyRules = p.strayListeners(), p.host.Firewall.ProxyRules()
	p.decideMode()
	p.decideRouted()
	p.shared, p.trustedSources = p.sharedBridges(), p.trusted()
	p.resolveForwards()
	p.checkFilter()
	p.checkMetricsPort()

	p.planFirewall()
	p.planLeaving()
	p.planProfileReturns()
	p.planFan()
	p.planNetworkAddress()
	p.planLinks()
	p.planRestores()
	p.planMTU()
	p.planSwitches()
	p.planMacvlanPath()
	p.planMappings()
	p.planLineages()
	p.planProfileSwitches()
	p.planUnpins()
	p.planMemberNote()

	p.noteBorrowedBridges()
	p.checkPlacement()
	p.checkPins()
	p.rememberKept()
	p.rememberLXD(lxd)
	return p.Plan
}

func (p *planner) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

func (p *planner) noteOnce(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, text) {
		p.Notes = append(p.Notes, text)
	}
}

// recallLXD falls back on LXD's last answer: silence is not "no instances".
// After a reboot its addresses mean nothing, so only the filter is built from it. It is nil if there is no answer at all.
func (p *planner) recallLXD() *facts.LXD {
	var lxd facts.LXD
	switch remembered := p.memory.LXD; {
	case p.host.LXD != nil:
		lxd = *p.host.LXD
		if remembered != nil && p.memory.BootID == p.host.BootID {
			lxd = lxd.FilledFrom(*remembered)
		}
		if remembered != nil {
			lxd.Instances = p.withFormerNames(lxd.Instances, remembered.Instances)
		}
	case remembered == nil:
		p.inventory = newInventory(lxd, p.host.Network)
		return nil
	case p.memory.BootID == p.host.BootID:
		lxd = *remembered
	default:
		lxd = remembered.AfterReboot()
	}
	p.inventory = newInventory(lxd, p.host.Network)
	return &lxd
}

// rememberLXD keeps the answer for as long as LXD has, or may have, anything of ours to follow or remove.
func (p *planner) rememberLXD(lxd *facts.LXD) {
	unseenEdits := p.host.LXD == nil && p.memory.Editing
	if lxd != nil && (!p.config.Idle() || lxd.Marked() || unseenEdits || len(p.strays) > 0) {
		p.Memory.LXD, p.Memory.BootID = lxd, p.host.BootID
		p.Memory.Editing = unseenEdits || slices.ContainsFunc(p.Steps, InLXD)
	}
}

// add plans a step, with the steps that take it back.
func (p *planner) add(step Step, undo ...Step) {
	p.Steps = append(p.Steps, step)
	p.Undo = slices.Insert(p.Undo, 0, undo...)
}
