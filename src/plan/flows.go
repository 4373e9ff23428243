package plan

import (
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// ForgetFlows clears connection tracking where DNAT has changed. The kernel
// translates a flow as it did the first packet, and a busy UDP flow never expires.
type ForgetFlows struct {
	Ended   []state.Translation `json:"ended"`
	Current []state.Translation `json:"current"`
	Local   []netip.Addr        `json:"local"`
}

func (ForgetFlows) String() string { return "clear the tracked flows of the forwards that changed" }

// Risk implements Step.
func (ForgetFlows) Risk() Risk { return Connections }

// Fate is what becomes of a tracked flow.
type Fate int

const (
	// Stays leaves it alone.
	Stays Fate = iota
	// Cleared lets its next packet meet the present rules.
	Cleared
	// Severed clears it and keeps its ports taken. Otherwise the instance, by sending first,
	// would revive it as an outbound connection, which LXD masquerades from the very port of the forward.
	Severed
)

// Judge returns the function that gives each flow its fate.
func (s ForgetFlows) Judge() func(facts.Flow) Fate {
	listenOf := func(t state.Translation) spec.Listen { return t.Listen }
	ended, current := indexByPort(s.Ended, listenOf), indexByPort(s.Current, listenOf)
	return func(flow facts.Flow) Fate {
		made := func(t state.Translation) bool { return explains(t, flow) }
		now := current.near(flow.Protocol, flow.Dialled.Port())
		forwarded := flow.Protocol == spec.UDP && slices.Contains(s.Local, flow.Dialled.Addr()) &&
			slices.ContainsFunc(now, func(t state.Translation) bool { return receives(t.Listen, flow) })
		stale := flow.Translated() && slices.ContainsFunc(ended.near(flow.Protocol, flow.Dialled.Port()), made) && !slices.ContainsFunc(now, made)
		switch {
		case forwarded && (stale || !flow.Translated()): // it began before its present forward
			return Cleared
		case stale && flow.Open:
			return Severed
		case stale:
			return Cleared
		}
		return Stays
	}
}

// portIndex finds the few items that may hold a port, so that judging a flow does not cost a pass over all forwards.
type portIndex[T any] map[portBlock][]T

type portBlock struct {
	protocol spec.Protocol
	block    uint16
}

const portsInBlock = 64

func indexByPort[T any](items []T, listenOf func(T) spec.Listen) portIndex[T] {
	index := portIndex[T]{}
	for _, item := range items {
		listen := listenOf(item)
		for block := listen.Ports.First / portsInBlock; block <= listen.Ports.Last/portsInBlock; block++ {
			index[portBlock{listen.Protocol, block}] = append(index[portBlock{listen.Protocol, block}], item)
		}
	}
	return index
}

func (index portIndex[T]) near(protocol spec.Protocol, port uint16) []T {
	return index[portBlock{protocol, port / portsInBlock}]
}

func receives(listen spec.Listen, flow facts.Flow) bool {
	return listen.Protocol == flow.Protocol && listen.Ports.Contains(flow.Dialled.Port()) && listen.Covers(flow.Dialled.Addr())
}

// explains reports whether t sends the flow where it went.
func explains(t state.Translation, flow facts.Flow) bool {
	return receives(t.Listen, flow) &&
		flow.Server == netip.AddrPortFrom(t.Target, t.TargetPorts.First+flow.Dialled.Port()-t.Listen.Ports.First)
}

func (p *planner) planForgetting(reloaded bool) {
	before, after := p.memory.Translations, p.Memory.Translations
	if !reloaded && slices.Equal(before, after) {
		return
	}
	if step, needed := p.forgetting(before, after); needed {
		p.add(step)
	}
	if step, needed := p.forgetting(after, before); needed {
		p.Undo = append(p.Undo, step) // like the step itself, it must follow the rules
	}
}

func (p *planner) forgetting(before, after []state.Translation) (ForgetFlows, bool) {
	kept := make(map[state.Translation]bool, len(after))
	udp := false
	for _, t := range after {
		kept[t], udp = true, udp || t.Listen.Protocol == spec.UDP
	}
	ended := slices.DeleteFunc(slices.Clone(before), func(t state.Translation) bool { return kept[t] })
	return ForgetFlows{Ended: ended, Current: after, Local: p.inventory.local}, udp || len(ended) > 0
}
