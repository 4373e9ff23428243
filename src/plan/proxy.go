package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// methodOf says what carries one of a forward's translations. Proxy means NAT mode.
func (f Forward) methodOf(t state.Translation) spec.Method {
	switch {
	case len(f.proxies) == 0:
		return spec.DNAT
	case slices.ContainsFunc(f.proxies, func(proxy facts.Proxy) bool { return proxy.NAT && proxy.Target == t.Target }):
		return spec.Proxy
	}
	return spec.ProxyUserspace
}

// Methods lists what carries the forward now. One line may need both kinds of proxy, for its two IP versions.
func (f Forward) Methods() []spec.Method {
	var methods []spec.Method
	for _, t := range f.Translations {
		if method := f.methodOf(t); !slices.Contains(methods, method) {
			methods = append(methods, method)
		}
	}
	return methods
}

// translates reports whether the kernel carries any of the forward, by our DNAT or by LXD's.
func (f Forward) translates() bool {
	return slices.ContainsFunc(f.Translations, func(t state.Translation) bool { return f.methodOf(t) != spec.ProxyUserspace })
}

// isProxied leaves out spare addresses: LXD can't listen on an address that the host does not have.
func (p *planner) isProxied(f Forward) bool {
	return p.config.Spec.ExposeMethod != spec.DNAT && !f.Direct() && !f.isSpare()
}

// decideProxies gives a forward its devices, and drops the translations that none can carry.
func (p *planner) decideProxies(f *Forward) {
	var bySocket []state.Translation
	f.Translations = slices.DeleteFunc(f.Translations, func(t state.Translation) bool {
		whyNot := p.whyNoNAT(f.instance, t.Target)
		switch {
		case whyNot == "":
			f.proxies = append(f.proxies, p.proxiesAt(t, true)...)
		case f.instance.VM:
			p.noteOnce("The virtual machine %s gets no %s forward: it can have only NAT mode, and %s.", f.Target, rules.FamilyOf(t.Target), whyNot)
			return true
		default:
			bySocket = append(bySocket, t)
			if p.config.Spec.ExposeMethod == spec.Proxy {
				p.noteOnce("%s to %s goes through a userspace proxy, which hides clients' addresses: %s.", rules.FamilyOf(t.Target), f.Target, whyNot)
			} else {
				p.noteOnce("A userspace proxy hides clients' addresses from its instance. The allowlist is enforced on the host.")
			}
		}
		return false
	})
	// Each device is a process, so one serves all addresses where it may. A UDP answer could then come from the wrong one.
	if len(bySocket) > 0 && !f.Listen.Address.IsValid() && len(p.config.Spec.ExposeAddress) == 0 && f.Listen.Protocol == spec.TCP {
		f.proxies = append(f.proxies, newProxy(f.Listen, bySocket[0], false))
		return
	}
	for _, t := range bySocket {
		f.proxies = append(f.proxies, p.proxiesAt(t, false)...)
	}
	if len(f.proxies) == 0 {
		f.Translations = nil
	}
}

// proxiesAt gives a device for each address that a translation listens on.
func (p *planner) proxiesAt(t state.Translation, nat bool) []facts.Proxy {
	var proxies []facts.Proxy
	for _, addr := range p.inventory.local {
		if t.Listen.Covers(addr) {
			proxies = append(proxies, newProxy(spec.Listen{Address: addr, Ports: t.Listen.Ports, Protocol: t.Listen.Protocol}, t, nat))
		}
	}
	return proxies
}

// newProxy connects to the instance's own address, and not to its loopback, where it may have services that trust their callers.
func newProxy(listen spec.Listen, t state.Translation, nat bool) facts.Proxy {
	name := fmt.Sprintf("%s%s-%d", facts.ProxyPrefix, listen.Protocol, listen.Ports.First)
	if listen.Specific() {
		name += "-" + strings.NewReplacer(".", "_", ":", "_").Replace(listen.Address.String())
	}
	return facts.Proxy{Name: name, Listen: listen, Target: t.Target, TargetPorts: t.TargetPorts, NAT: nat}
}

// whyNoNAT is empty if LXD can translate to an instance's address, which must be static or become so.
func (p *planner) whyNoNAT(instance facts.Instance, target netip.Addr) string {
	nic := instance.NICs[0]
	at := slices.IndexFunc(p.inventory.Networks, func(n facts.LXDNetwork) bool { return n.Name == nic.Parent })
	switch {
	case p.config.Spec.ExposeMethod != spec.Proxy:
		return "expose-method asks for a userspace proxy"
	case slices.Contains(nic.Static, target):
		return ""
	case target.Is6():
		return "its IPv6 address is not static, and pinning one would replug its NIC"
	case slices.ContainsFunc(nic.Static, func(addr netip.Addr) bool { return addr.Is4() && addr != instance.AddressPin.Address }):
		return "it does not use the address that LXD assigns it"
	case nic.Type != facts.Bridged || at < 0 || p.inventory.Networks[at].NoDHCP:
		return "LXD does not give out the addresses of " + nic.Parent + ", so it can't pin one"
	}
	return ""
}

// isInPlace reports whether a forward's instance has this very device.
func (p *planner) isInPlace(f Forward, proxy facts.Proxy) bool {
	return slices.Contains(f.instance.Proxies, proxy)
}

func (p *planner) awaitsProxy(f Forward) bool {
	return slices.ContainsFunc(f.proxies, func(proxy facts.Proxy) bool { return !p.isInPlace(f, proxy) })
}

// HasOldProxy reports whether its port is closed until a device from an earlier config is gone.
func (f Forward) HasOldProxy() bool {
	return slices.ContainsFunc(f.instance.Proxies, func(proxy facts.Proxy) bool {
		return !slices.Contains(f.proxies, proxy) && f.Listen.Overlaps(proxy.Listen)
	})
}

// planProxies edits a stopped instance only to take a device away, since an edit could collide with its next start.
func (p *planner) planProxies() {
	if p.host.LXD == nil {
		return
	}
	byInstance := map[spec.Ref][]Forward{}
	for _, forward := range p.Forwards {
		if p.isProxied(forward) && !forward.Withdrawn {
			byInstance[forward.instance.Ref] = append(byInstance[forward.instance.Ref], forward)
		}
	}
	for _, instance := range p.inventory.Instances {
		if len(byInstance[instance.Ref]) == 0 && len(instance.Proxies) == 0 && instance.AddressPin.Device == "" {
			continue
		}
		if p.hasStalePin(instance) {
			p.report(Warning, spec.Error{
				Option: spec.ExposeMethod, Cause: fmt.Sprintf("%s is pinned to %s, which its network no longer has, and LXD refuses every edit of it while it runs", instance.Ref, instance.AddressPin.Address),
				Fix: fmt.Sprintf("run `%s`, and start it once the pin has gone, a moment later", instance.Ref.LXC("stop %s")),
			})
			continue
		}
		want := p.wantedProxies(instance, byInstance[instance.Ref])
		if want.Pin.Device != "" && want.Pin != instance.AddressPin {
			p.note("NAT mode pins %s on %s of %s alone. Its NIC is not replugged, and the pin goes with the forward.", want.Pin.Address, want.Pin.Device, instance.Ref)
		}
		p.keep("the proxy devices of "+instance.Ref.String(), ordinary, []any{instance.ID(), want}, func() {
			for _, proxy := range want.Proxies {
				if instance.Running && slices.Contains(instance.Proxies, proxy) && !p.carries(instance, proxy) {
					want.Restart = append(want.Restart, proxy.Name)
				}
			}
			pinLost := want.Pin.Device != "" && !slices.Contains(instance.NICs[0].Static, want.Pin.Address)
			if !slices.Equal(want.Proxies, instance.Proxies) || want.Pin != instance.AddressPin || pinLost || len(want.Restart) > 0 {
				p.Steps = append(p.Steps, want) // Deferred, so it needs no undo
			}
		})
	}
}

func (p *planner) wantedProxies(instance facts.Instance, forwards []Forward) SetProxies {
	want := SetProxies{Instance: instance.Ref}
	for _, forward := range forwards {
		for _, proxy := range forward.proxies {
			if p.isInPlace(forward, proxy) || !p.heldElsewhere(instance, proxy) {
				want.Proxies = append(want.Proxies, proxy)
			}
		}
		for _, proxy := range instance.Proxies {
			if len(forward.proxies) == 0 && proxy.Listen.Ports == forward.Listen.Ports && forward.Listen.Overlaps(proxy.Listen) && p.mayStay(instance, proxy) {
				want.Proxies = append(want.Proxies, proxy)
			}
		}
	}
	slices.SortFunc(want.Proxies, func(a, b facts.Proxy) int { return cmp.Compare(a.Name, b.Name) })
	want.Proxies = slices.Compact(want.Proxies)
	for _, proxy := range want.Proxies {
		if proxy.NAT && proxy.Target.Is4() && (instance.AddressPin.Address == proxy.Target || !slices.Contains(instance.NICs[0].Static, proxy.Target)) {
			want.Pin = facts.AddressPin{Device: instance.NICs[0].Device, Address: proxy.Target}
		}
	}
	return want
}

// heldElsewhere reports whether another instance has yet to give the port up. The next plan adds the device.
func (p *planner) heldElsewhere(instance facts.Instance, proxy facts.Proxy) bool {
	return slices.ContainsFunc(p.inventory.Instances, func(other facts.Instance) bool {
		return other.Ref != instance.Ref && other.Running && slices.ContainsFunc(other.Proxies, func(theirs facts.Proxy) bool { return theirs.Listen.Overlaps(proxy.Listen) })
	})
}

// mayStay reports whether the device of an instance that is away, and its pin, would let it start.
func (p *planner) mayStay(instance facts.Instance, proxy facts.Proxy) bool {
	if proxy.Edited || proxy.Listen.Specific() && !slices.Contains(p.inventory.local, proxy.Listen.Address) {
		return false
	}
	if !proxy.NAT {
		return true
	}
	if len(instance.NICs) == 0 || !slices.Contains(instance.NICs[0].Static, proxy.Target) {
		return false
	}
	nic := instance.NICs[0]
	renumbered := nic.Type == facts.Bridged && p.ipv4Of(nic.Parent).IsValid() && !p.inventory.subnet(nic, proxy.Target).IsValid()
	return !renumbered
}

// hasStalePin reports whether an instance runs with a pinned address from before its network was renumbered.
func (p *planner) hasStalePin(instance facts.Instance) bool {
	pin := instance.AddressPin
	return instance.Running && slices.ContainsFunc(instance.NICs, func(nic facts.NIC) bool {
		excludes := func(n facts.LXDNetwork) bool {
			return n.Name == nic.Parent && n.Address.IsValid() && !n.Address.Contains(pin.Address)
		}
		return nic.Device == pin.Device && slices.Contains(nic.Static, pin.Address) && slices.ContainsFunc(p.inventory.Networks, excludes)
	})
}

// proxyObstacle says why LXD would refuse a forward's devices.
func (p *planner) proxyObstacle(f Forward) *spec.Error {
	method := p.config.Spec.ExposeMethod
	if f.instance.VM && method == spec.ProxyUserspace {
		return &spec.Error{Cause: "LXD has no userspace proxy for the virtual machine " + f.Target.String(), Fix: "use expose-method=proxy or dnat"}
	}
	for _, other := range p.inventory.Forwards {
		addr := other.Listen.Address
		shares := func(listen spec.Listen) bool {
			return listen.Address == addr || method == spec.Proxy && listen.Covers(addr)
		}
		if other.Network != "" && slices.Contains(p.inventory.local, addr) && slices.ContainsFunc(p.listens(f.Listen), shares) {
			return &spec.Error{Cause: fmt.Sprintf("LXD allows no proxy device on %s, which %s has", addr, other.Holder), Fix: "use expose-method=dnat, or another address"}
		}
	}
	return nil
}

// carries reports whether a device still has its socket, or its rules. LXD notices the loss of neither.
func (p *planner) carries(instance facts.Instance, proxy facts.Proxy) bool {
	if !proxy.NAT {
		return slices.ContainsFunc(p.host.Listeners, func(l facts.Listener) bool { return l.Overlaps(proxy.Listen) })
	}
	// LXD names them for the instance and the device, in either of its drivers.
	id := facts.DeviceOf(instance.Ref, proxy.Name)
	for _, table := range p.host.Firewall.Native {
		if table.Name == "inet lxd" && table.Holds("prert."+id.Instance+"."+id.Name) {
			return true
		}
	}
	return slices.ContainsFunc(p.proxyRules[id], func(rule rules.NATRule) bool { return rule.Chain == "PREROUTING" }) ||
		slices.Contains(p.host.Firewall.Unread, "inet lxd")
}
