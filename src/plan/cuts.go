package plan

import (
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Cuts returns the open connections that pass under the committed plan and not under this one.
func (p Plan) Cuts(committed Plan, flows []facts.Flow) []facts.Flow {
	before, after := committed.policy(), p.policy()
	var cut []facts.Flow
	for _, flow := range flows {
		const dhcpClientPort = 68
		if proxy, was := before.socketOf(flow); was && flow.Open {
			if now, is := after.socketOf(flow); !is || now != proxy {
				cut = append(cut, flow)
			}
			continue
		}
		if _, toInstance := p.inventory.owners[flow.Server.Addr()]; !toInstance || !flow.Open || flow.Protocol == spec.UDP && flow.Server.Port() == dhcpClientPort {
			continue
		}
		_, wasForwarded := before.forwardOf(flow)
		_, isForwarded := after.forwardOf(flow)
		if before.admits(flow) && (!after.admits(flow) || wasForwarded && !isForwarded) {
			cut = append(cut, flow)
		}
	}
	return cut
}

// policy gives the verdicts of a plan's rules.
type policy struct {
	Plan
	byHostPort, byTargetPort portIndex[*Forward]
}

func (p Plan) policy() policy {
	var all, withSources []*Forward
	for i := range p.Forwards {
		if all = append(all, &p.Forwards[i]); !p.Forwards[i].From.IsZero() {
			withSources = append(withSources, &p.Forwards[i])
		}
	}
	return policy{
		Plan:         p,
		byHostPort:   indexByPort(all, func(f *Forward) spec.Listen { return f.Listen }),
		byTargetPort: indexByPort(withSources, func(f *Forward) spec.Listen { return spec.Listen{Protocol: f.Listen.Protocol, Ports: f.TargetPorts} }),
	}
}

func (p policy) forwardOf(flow facts.Flow) (*Forward, bool) {
	for _, forward := range p.byHostPort.near(flow.Protocol, flow.Dialled.Port()) {
		made := func(t state.Translation) bool { return explains(t, flow) && forward.methodOf(t) != spec.ProxyUserspace }
		if flow.Translated() && slices.ContainsFunc(forward.Translations, made) {
			return forward, true
		}
	}
	return nil, false
}

// socketOf finds the userspace proxy that has a flow, if its client is admitted.
func (p policy) socketOf(flow facts.Flow) (facts.Proxy, bool) {
	for _, forward := range p.byHostPort.near(flow.Protocol, flow.Dialled.Port()) {
		for _, proxy := range forward.proxies {
			if !proxy.NAT && !flow.Translated() && receives(proxy.Listen, flow) && slices.Contains(p.inventory.local, flow.Dialled.Addr()) {
				return proxy, p.Admits(*forward, flow.Client.Addr())
			}
		}
	}
	return facts.Proxy{}, false
}

func (p Plan) isInside(client netip.Addr) bool {
	_, instance := p.inventory.owners[client]
	return instance || slices.Contains(p.inventory.local, client) || slices.ContainsFunc(p.trustedSources, func(n netip.Prefix) bool { return n.Contains(client) })
}

// Admits reports whether a client may use a forward.
func (p Plan) Admits(f Forward, client netip.Addr) bool {
	return p.isInside(client) || p.sourcesOf(f).Admits(client)
}

// admits is the filter's verdict on a flow to an instance.
func (p policy) admits(flow facts.Flow) bool {
	client := flow.Client.Addr()
	if p.isInside(client) {
		return true
	}
	if forward, ok := p.forwardOf(flow); ok {
		return p.sourcesOf(*forward).Admits(client)
	}
	governed := false
	for _, line := range p.byTargetPort.near(flow.Protocol, flow.Server.Port()) {
		if line.TargetPorts.Contains(flow.Server.Port()) && line.instance.Ref == p.inventory.owners[flow.Server.Addr()] {
			if line.From.Admits(client) {
				return true
			}
			governed = true
		}
	}
	kept := p.KeptSources(p.inventory.owners[flow.Server.Addr()], flow.Protocol, flow.Server.Port())
	return !governed && kept.Admits(client) && p.config.Spec.Allowlist.Admits(client)
}
