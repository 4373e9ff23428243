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

// Selects reports whether a flow is one to clear.
func (s ForgetFlows) Selects(flow facts.Flow) bool {
	made := func(t state.Translation) bool { return explains(t, flow) }
	if flow.Translated() {
		return slices.ContainsFunc(s.Ended, made) && !slices.ContainsFunc(s.Current, made)
	}
	// A UDP flow that began before its forward is still going to the host.
	return flow.Protocol == spec.UDP && slices.Contains(s.Local, flow.Dialled.Addr()) &&
		slices.ContainsFunc(s.Current, func(t state.Translation) bool { return receives(t.Listen, flow) })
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

// Cuts returns the open connections that pass under the committed plan and not under this one.
func (p Plan) Cuts(committed Plan, flows []facts.Flow) []facts.Flow {
	var cut []facts.Flow
	for _, flow := range flows {
		if _, toInstance := p.inventory.owners[flow.Server.Addr()]; !toInstance || !flow.Open {
			continue
		}
		_, wasForwarded := committed.forwardOf(flow)
		_, isForwarded := p.forwardOf(flow)
		if committed.admits(flow) && (!p.admits(flow) || wasForwarded && !isForwarded) {
			cut = append(cut, flow)
		}
	}
	return cut
}

func (p Plan) forwardOf(flow facts.Flow) (Forward, bool) {
	for _, forward := range p.Forwards {
		if flow.Translated() && slices.ContainsFunc(forward.Translations, func(t state.Translation) bool { return explains(t, flow) }) {
			return forward, true
		}
	}
	return Forward{}, false
}

// admits is the filter's verdict on a flow to an instance.
func (p Plan) admits(flow facts.Flow) bool {
	client := flow.Client.Addr()
	if _, instance := p.inventory.owners[client]; instance || slices.Contains(p.inventory.local, client) {
		return true
	}
	if forward, ok := p.forwardOf(flow); ok {
		return forward.From.Or(p.config.Spec.Allowlist).Admits(client)
	}
	governed := false
	for _, line := range p.Forwards {
		if !line.From.IsZero() && line.instance.Ref == p.inventory.owners[flow.Server.Addr()] &&
			line.Listen.Protocol == flow.Protocol && line.TargetPorts.Contains(flow.Server.Port()) {
			if line.From.Admits(client) {
				return true
			}
			governed = true
		}
	}
	return !governed && p.config.Spec.Allowlist.Admits(client)
}
