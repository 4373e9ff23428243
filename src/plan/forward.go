package plan

import (
	"fmt"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Forward is a line of the config, or a controller's port, and what became of it.
type Forward struct {
	spec.Forward
	Option spec.Name // the option that asked for it
	// Translations is what is in force: nothing while the target is away, or the forward is withdrawn.
	Translations []state.Translation
	Withdrawn    bool

	// Incomplete means that a proxy device of its is not there yet.
	Incomplete bool

	instance facts.Instance // zero if there is none
	proxies  []facts.Proxy  // none under DNAT
}

// sourcesOf is who may use a forward.
func (p Plan) sourcesOf(f Forward) spec.Sources { return f.From.Or(p.config.Spec.Allowlist) }

// link is the host's link that leads to the target.
func (f Forward) link() string {
	if nic := f.instance.NICs[0]; nic.Type != facts.Bridged {
		return nic.Port
	}
	return f.instance.NICs[0].Parent
}

// The databases of a Juju controller: MongoDB and Dqlite.
var databasePorts = []uint16{37017, 17666}

func (p *planner) resolveForwards() {
	ports := p.newPortBook()
	controllers := p.controllerForwards(ports)
	for _, line := range p.config.Spec.Forwards {
		forward := Forward{Forward: line, Option: spec.Expose}
		forward.instance, _ = p.inventory.Find(line.Target)
		p.Forwards = append(p.Forwards, forward)
	}
	p.Forwards = append(controllers, p.Forwards...)

	p.checkExposeAddress()
	warned := map[spec.Ref]bool{}
	for i := range p.Forwards {
		forward := &p.Forwards[i]
		if problem := p.obstacle(*forward, ports); problem != nil {
			problem.Option, problem.Entry = forward.Option, forward.Entry()
			p.report(Blocking, *problem)
			forward.Withdrawn = true
			continue
		}
		targets, whyNot := p.inventory.targets(forward.instance)
		if whyNot != "" && !p.Waiting && !warned[forward.Target] {
			warned[forward.Target] = true
			p.report(Warning, forward.absence(whyNot))
		}
		forward.Translations = p.translations(forward.Forward, targets)
		if p.isProxied(*forward) {
			p.decideProxies(forward)
			forward.Incomplete = p.awaitsProxy(*forward)
		}
		for _, t := range forward.Translations {
			if forward.methodOf(t) != spec.ProxyUserspace {
				p.Memory.Translations = append(p.Memory.Translations, t)
			}
		}
	}
	p.checkForwarding()
}

// Entry names the forward in a problem. It leaves out the sources, so that narrowing them is no new problem.
func (f Forward) Entry() string {
	line := f.Forward
	line.From = spec.Sources{}
	return line.String()
}

func (f Forward) absence(whyNot string) spec.Error {
	if f.instance.Ref.IsZero() {
		return spec.Error{
			Option: f.Option, Entry: f.Entry(), Cause: fmt.Sprintf("the instance %s does not exist on this host", f.Target),
			Fix: "this takes effect when it does",
		}
	}
	return spec.Error{Option: f.Option, Entry: f.Entry(), Cause: fmt.Sprintf("the instance %s %s", f.Target, whyNot)}
}

// obstacle says why a forward can't be made, whatever its target's address turns out to be.
func (p *planner) obstacle(f Forward, ports portBook) *spec.Error {
	if f.Direct() {
		return nil
	}
	if nics := f.instance.NICs; len(nics) > 0 && nics[0].Type != facts.Bridged && nics[0].Type != facts.Routed {
		return &spec.Error{
			Cause: fmt.Sprintf("the host can't forward to %s, whose first NIC is of type %s", f.Target, nics[0].Type),
			Fix:   "connect to its own address, or give it a bridged NIC",
		}
	}
	if nics := f.instance.NICs; len(nics) > 0 && nics[0].Type == facts.Bridged && !p.guards(nics[0], ports.private) {
		return &spec.Error{Cause: fmt.Sprintf("replies from %s, on the OVS bridge %s, would bypass the host", f.Target, nics[0].Parent), Fix: "connect to its own address"}
	}
	if f.Listen.Protocol == spec.TCP && p.isController(f.instance) && slices.ContainsFunc(databasePorts, f.TargetPorts.Contains) {
		return &spec.Error{Cause: "that would publish a Juju controller's database", Fix: "leave out ports 17666 and 37017"}
	}
	if f.isSpare() {
		return nil
	}
	if p.isProxied(f) {
		if problem := p.proxyObstacle(f); problem != nil {
			return problem
		}
	}
	if f.Listen.Specific() && !f.instance.Ref.IsZero() && !slices.Contains(p.inventory.local, f.Listen.Address) {
		return &spec.Error{Cause: "this host does not have the address " + f.Listen.Address.String(), Fix: "use one that it has, or leave the address out"}
	}
	return ports.conflict(f)
}

// listens spells out where a forward listens: each entry has an address, or is one family's wildcard.
func (p *planner) listens(listen spec.Listen) []spec.Listen {
	addresses := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	switch {
	case listen.Specific():
		return []spec.Listen{listen}
	case len(p.config.Spec.ExposeAddress) > 0:
		addresses = p.exposedAddresses()
	}
	var listens []spec.Listen
	for _, addr := range addresses {
		if listen.Covers(addr) {
			listens = append(listens, spec.Listen{Address: addr, Ports: listen.Ports, Protocol: listen.Protocol})
		}
	}
	return listens
}

// exposedAddresses lists those of the host's addresses that expose-address picks.
func (p *planner) exposedAddresses() []netip.Addr {
	var addresses []netip.Addr
	for _, selector := range p.config.Spec.ExposeAddress {
		addresses = append(addresses, slices.DeleteFunc(p.selected(selector), func(addr netip.Addr) bool { return slices.Contains(addresses, addr) })...)
	}
	return addresses
}

func (p *planner) selected(selector spec.Selector) []netip.Addr {
	var addresses []netip.Addr
	for _, link := range p.host.Links {
		for _, prefix := range link.Addresses {
			// A NIC's name keeps its meaning once the NIC is bridged.
			if slices.ContainsFunc(append(p.host.Ports(link.Name), link.Name), func(name string) bool { return selector.Selects(name, prefix.Addr()) }) {
				addresses = append(addresses, prefix.Addr())
			}
		}
	}
	return addresses
}

// checkExposeAddress accepts entries that match nothing, since one config serves unlike hosts, but not a list of only those.
func (p *planner) checkExposeAddress() {
	if selectors := p.config.Spec.ExposeAddress; len(selectors) > 0 && len(p.exposedAddresses()) == 0 {
		p.report(Blocking, spec.Error{
			Option: spec.ExposeAddress, Entry: spec.Join(selectors, ","), Cause: "matches none of this host's addresses",
			Fix: "name one that `ip address` shows, or leave it empty for all",
		})
	}
}

func (p *planner) translations(forward spec.Forward, targets []netip.Addr) []state.Translation {
	if forward.Direct() {
		return nil
	}
	var translations []state.Translation
	for _, listen := range p.listens(forward.Listen) {
		family := rules.FamilyOf(listen.Address)
		if at := slices.IndexFunc(targets, family.Has); at >= 0 {
			translations = append(translations, state.Translation{Listen: listen, Target: targets[at], TargetPorts: forward.TargetPorts})
		}
	}
	return translations
}

// checkForwarding only reports: LXD turns forwarding on for its networks, so if it is off, someone chose that.
func (p *planner) checkForwarding() {
	for _, family := range p.host.Families {
		used := slices.ContainsFunc(p.Memory.Translations, func(t state.Translation) bool { return family.Has(t.Target) })
		if used && !p.host.Forwarding[family] {
			p.report(map[rules.Family]Severity{rules.IPv4: Obstructed, rules.IPv6: Warning}[family], spec.Error{
				Cause: fmt.Sprintf("%s forwarding is off, so other machines can't use the forwards", family),
				Fix:   "set the sysctl " + facts.ForwardingSysctl(family) + "=1",
			})
		}
	}
}

// HostPorts lists where clients will dial the host. The first controller's ports are
// there before it is, since no hook runs when it appears.
func (p Plan) HostPorts() []spec.Listen {
	var listens []spec.Listen
	for _, forward := range p.Forwards {
		if !forward.Direct() && !forward.Withdrawn {
			listens = append(listens, forward.Listen)
		}
	}
	if p.config.ExposesControllers() && len(p.Memory.Controllers) == 0 {
		for _, forward := range p.firstControllerForwards() {
			listens = append(listens, forward.Listen)
		}
	}
	return listens
}
