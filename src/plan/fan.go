package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

const (
	underlayKey = "fan.underlay_subnet"
	overlayKey  = "fan.overlay_subnet"
)

func fanKeys(fan facts.Fan) map[string]string {
	return map[string]string{underlayKey: fan.Underlay.String(), overlayKey: fan.Overlay.String()}
}

// fanNetwork finds the Fan to use. Someone else's comes first, since the lxd charm puts its profile on its own.
func (p *planner) fanNetwork() (network facts.LXDNetwork, found bool) {
	for _, candidate := range p.inventory.Networks {
		if candidate.IsFan() && !candidate.Unfinished && (!found || network.Name == spec.FanNetwork) {
			network, found = candidate, true
		}
	}
	return network, found
}

// decideFan adopts, retargets or creates the Fan.
func (p *planner) decideFan() *spec.Error {
	network, exists := p.fanNetwork()
	p.Attachment.Parent = cmp.Or(network.Name, spec.FanNetwork)
	if p.host.LXD == nil {
		p.links.held = true
		return nil
	}
	want, problem := p.wantedFan(network)
	switch {
	case problem != nil:
		return problem
	case network.IPIP:
		return &spec.Error{Entry: network.Name, Cause: "that Fan has fan.type=ipip, and hostnet can check and filter only VXLAN", Fix: convertFan(network)}
	case exists && want == network.Fan:
		p.links.ready = true
		p.checkFan(network)
	case exists && len(network.Running) > 0:
		return &spec.Error{
			Entry: want.Underlay.String(),
			Cause: fmt.Sprintf("%s is a Fan of %s over %s, and changing that would renumber %s", network.Name, network.Fan.Overlay, network.Fan.Underlay, Brief(network.Running)),
			Fix:   "stop them first, or keep the Fan as it is",
		}
	case !exists && !p.initialised():
		// A member can join a cluster only while it has no networks of its own.
		p.report(Warning, spec.Error{Option: spec.ModeOption, Cause: "LXD is not initialised yet", Fix: "the Fan is set up when it is"})
	case !p.isWriter() || p.repairing:
		// The daemon could get between two commands of the lxd charm, which hooks can't.
		p.report(Warning, spec.Error{Option: spec.ModeOption, Cause: "the Fan is not set up yet", Fix: "an apply or a hook on " + p.writer() + " does it"})
	case exists:
		edit := cmp.Or(network.Edit, &facts.NetworkEdit{Original: fanKeys(network.Fan)})
		p.links.fan, p.links.ready = [2]Step{EditNetwork{network.Name, fanKeys(want), edit}, EditNetwork{network.Name, fanKeys(network.Fan), network.Edit}}, true
	default:
		p.links.fan, p.links.ready = [2]Step{CreateFan{want}, DeleteFan{}}, true
	}
	return nil
}

func convertFan(network facts.LXDNetwork) string {
	return fmt.Sprintf("run `%s`, and restart its instances for the smaller MTU", spec.Shell("lxc network set %s fan.type=vxlan", network.Name))
}

// checkIPIPFans warns that the filter is stricter there than it should be: that tunnel ends on a link which others share, and not on the bridge.
func (p *planner) checkIPIPFans() {
	for _, network := range p.inventory.Networks {
		if network.IPIP && len(network.Users) > 0 && p.config.Spec.Allowlist.Restricted() {
			p.report(Warning, spec.Error{
				Option: spec.FirewallAllowlist, Cause: "the Fan " + network.Name + " has fan.type=ipip, so other hosts' instances on it count as outside",
				Fix: convertFan(network),
			})
		}
	}
}

func (p *planner) initialised() bool {
	return slices.ContainsFunc(p.inventory.Profiles, func(profile facts.Profile) bool { return profile.Ref == spec.DefaultProfile && !profile.Bare })
}

func (p *planner) wantedFan(network facts.LXDNetwork) (facts.Fan, *spec.Error) {
	s := p.config.Spec
	want := facts.Fan{Underlay: s.FanUnderlay.Network, Overlay: s.FanOverlay}
	if network.IsFan() && s.FanOverlay == spec.Default().FanOverlay {
		want.Overlay = network.Fan.Overlay // the default is no wish to change it
	}
	if !want.Underlay.IsValid() {
		// Members must agree, so auto keeps an underlay that holds this host's default address.
		fits := !s.FanUnderlay.Auto || slices.ContainsFunc(p.host.Primary, network.Fan.Underlay.Contains)
		if want.Underlay = network.Fan.Underlay; !network.IsFan() || !fits {
			want.Underlay = p.autoUnderlay()
		}
	}
	switch {
	case !want.Underlay.IsValid():
		return want, &spec.Error{Entry: "auto", Cause: "no /16 holds the default route's network and every cluster member", Fix: "name the underlay, or use mode=routed or mode=bridge"}
	case !slices.ContainsFunc(p.inventory.local, want.Underlay.Contains):
		return want, &spec.Error{Entry: want.Underlay.String(), Cause: "this host has no address in it", Fix: "name the network that the hosts share"}
	case want.Underlay.Bits() == 16 && want.Overlay.Bits() == 16:
		return want, &spec.Error{Entry: want.Underlay.String(), Cause: "a /16 underlay leaves no room in a /16 overlay", Fix: "set fan-overlay to a /8"}
	}
	return want, nil
}

// autoUnderlay widens any prefix but a /24 to a /16: a narrower one could leave out other hosts.
func (p *planner) autoUnderlay() netip.Prefix {
	at := slices.IndexFunc(p.host.Primary, netip.Addr.Is4)
	if at < 0 {
		return netip.Prefix{}
	}
	own := p.host.Primary[at]
	link, _ := p.host.LinkWith(own)
	held := slices.IndexFunc(link.Addresses, func(a netip.Prefix) bool { return a.Addr() == own })
	if held < 0 {
		return netip.Prefix{} // the address has gone between two readings
	}
	actual := link.Addresses[held].Masked()
	holdsAll := func(network netip.Prefix) bool {
		outside := func(member facts.Member) bool {
			return !member.Self && !network.Contains(member.Address) && !slices.ContainsFunc(member.Note.Addresses, network.Contains)
		}
		return !slices.ContainsFunc(p.inventory.Members, outside)
	}
	widened := netip.PrefixFrom(own, 16).Masked()
	switch {
	case actual.Bits() == 24 && holdsAll(actual):
		return actual
	case actual.Bits() < 16 || !holdsAll(widened):
		return netip.Prefix{}
	case actual != widened:
		p.note("The Fan runs only over a /16 or a /24, so its underlay is %s, which holds this host's %s.", widened, actual)
	}
	return widened
}

// checkFan compares the live Fan with what LXD should have made of it.
func (p *planner) checkFan(network facts.LXDNetwork) {
	bridge, up := p.host.Link(network.Name)
	_, tunnel := p.host.Link(network.Name + "-fan")
	underlay, _ := p.host.LinkWith(p.inventory.local[slices.IndexFunc(p.inventory.local, network.Fan.Underlay.Contains)])
	var cause string
	switch {
	case !up || !tunnel:
		cause = "lacks its bridge or its tunnel, " + network.Name + "-fan"
	case bridge.MTU > underlay.MTU-spec.VXLANOverhead:
		cause = fmt.Sprintf("has the MTU %d, and %s carries only %d", bridge.MTU, underlay.Name, underlay.MTU-spec.VXLANOverhead)
	case !slices.ContainsFunc(bridge.Addresses, func(a netip.Prefix) bool { return a.Masked() == network.Fan.Overlay }):
		cause = fmt.Sprintf("has no address with the prefix of %s", network.Fan.Overlay)
	default:
		return
	}
	p.report(Blocking, spec.Error{
		Option: spec.FanOverlay, Cause: "the Fan " + network.Name + " " + cause,
		Fix: "have LXD set it up again: " + reloadLXD,
	})
}

// planFan makes what decideFan chose, or gives back what an earlier config made. It follows the return of profiles.
func (p *planner) planFan() {
	if s := p.config.Spec; p.Attachment.Mode == spec.Fan && p.links.ready {
		p.keep("the Fan", ordinary, []string{s.FanUnderlay.String(), s.FanOverlay.String()}, func() {
			if p.links.fan[0] != nil {
				p.add(p.links.fan[0], p.links.fan[1])
			}
		})
	} else if p.Attachment.Mode == spec.Fan {
		p.keepAsBefore("the Fan")
	}
	if p.Attachment.Mode == spec.Fan || p.host.LXD == nil || !p.mayGiveBack() {
		return
	}
	for _, network := range p.inventory.Networks {
		switch edit := network.Edit; {
		case edit == nil || !network.IsFan():
		case edit.Created && len(network.Users) > 0:
			p.stays(fmt.Sprintf("the Fan %s is still used by %s", network.Name, Brief(network.Users)))
		case edit.Created:
			p.add(DeleteFan{}, CreateFan{network.Fan})
		case len(network.Running) > 0:
			p.add(EditNetwork{Name: network.Name}, EditNetwork{Name: network.Name, Edit: edit})
			p.note("%s has running instances, so it stays over %s.", network.Name, network.Fan.Underlay)
		default:
			p.add(EditNetwork{Name: network.Name, Keys: edit.Original}, EditNetwork{network.Name, fanKeys(network.Fan), edit})
		}
	}
}
