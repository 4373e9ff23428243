package spec

import "slices"

// Widened lists the options through which c may admit a connection that old refuses. In doubt, an option is listed.
func (c Config) Widened(old Config) []Name {
	now, was := c.Spec, old.Spec
	changed := now.ChangedFrom(was)
	differs := func(name Name) bool { _, is := changed[name]; return is }
	attaches := now.EffectiveMode() != NAT && now.EffectiveMode() != was.EffectiveMode()
	widens := map[Name]bool{
		FirewallAllowlist: !was.Allowlist.Covers(now.Allowlist),
		Expose:            differs(Expose) && now.forwardsWiden(was.Forwards),
		ExposeController:  c.exposureWidens(old),
		ControllerSSHPort: differs(ControllerSSHPort) && now.ControllerSSHPort != 0 && c.ExposesControllers(),
		ControllerAddress: !isSubset(now.ControllerAddress, was.ControllerAddress),
		ExposeAddress:     len(was.ExposeAddress) > 0 && (len(now.ExposeAddress) == 0 || !isSubset(now.ExposeAddress, was.ExposeAddress)),
		Peers:             !isSubset(now.Peers, was.Peers),
		Profile:           now.EffectiveMode() != NAT && !isSubset(now.Profiles, was.Profiles),
		ModeOption:        attaches && differs(ModeOption),
		BridgeNIC:         differs(BridgeNIC) && (now.EffectiveMode() == Bridge || now.EffectiveMode() == Macvlan),
		FanUnderlay:       differs(FanUnderlay) && now.EffectiveMode() == Fan,
	}
	var names []Name
	for _, option := range Options {
		if widens[option.Name] {
			names = append(names, option.Name)
		}
	}
	return names
}

// Narrows reports whether c differs from old only in who is admitted to what, and admits no one more.
func (c Config) Narrows(old Config) bool {
	others := c.Spec.ChangedFrom(old.Spec)
	for _, name := range []Name{FirewallAllowlist, Expose, ExposeController} {
		delete(others, name)
	}
	return len(others) == 0 && len(c.Widened(old)) == 0 && !c.Equal(old)
}

func isSubset[T comparable](some, all []T) bool {
	return !slices.ContainsFunc(some, func(item T) bool { return !slices.Contains(all, item) })
}

// forwardsWiden judges the lines under the new allowlist, whose own change is judged apart.
func (s Spec) forwardsWiden(old []Forward) bool {
	type line struct {
		listen Listen
		target Ref
		ports  Ports
	}
	type port struct {
		protocol Protocol
		target   Ref
		ports    Ports
	}
	earlier, governed := map[line][]Sources{}, map[port]bool{}
	withSources := map[Ref][]Ports{}
	for _, f := range old {
		if !f.From.IsZero() {
			withSources[f.Target] = append(withSources[f.Target], f.TargetPorts)
		}
		key := line{f.Listen, f.Target, f.TargetPorts}
		earlier[key] = append(earlier[key], f.From)
	}
	for _, f := range s.Forwards {
		covers := func(was Sources) bool {
			if was.IsZero() && !f.From.IsZero() && slices.ContainsFunc(withSources[f.Target], f.TargetPorts.Overlaps) {
				return false // its new sources would also reach the port directly, where other lines decided that
			}
			return was.IsZero() && f.From.IsZero() || was.Or(s.Allowlist).Covers(f.From.Or(s.Allowlist))
		}
		closesOnly := f.Direct() && f.From.Restricted() && len(f.From.Prefixes()) == 0
		if !closesOnly && !slices.ContainsFunc(earlier[line{f.Listen, f.Target, f.TargetPorts}], covers) {
			return true
		}
		if !f.From.IsZero() {
			governed[port{f.Listen.Protocol, f.Target, f.TargetPorts}] = true
		}
	}
	// A port that loses its last line with sources falls back on the allowlist.
	return slices.ContainsFunc(old, func(f Forward) bool {
		return !f.From.IsZero() && !governed[port{f.Listen.Protocol, f.Target, f.TargetPorts}] && !f.From.Covers(s.Allowlist)
	})
}

func (c Config) exposureWidens(old Config) bool {
	widens := func(now, was Exposure) bool {
		return now.Exposed && !was.Exposed || !was.admitted(c.Spec.Allowlist).Covers(now.admitted(c.Spec.Allowlist))
	}
	if widens(c.Tagged(), old.Tagged()) {
		return true
	}
	for _, named := range []map[Ref]Exposure{c.Override.Named, old.Override.Named} {
		for ref := range named {
			now, was := c.Override.Named[ref], old.Override.Named[ref]
			if widens(c.ExposureOf(ref, true), old.ExposureOf(ref, true)) || widens(now, was) {
				return true
			}
		}
	}
	return false
}

// admitted is who may reach the controller's ports, by a forward or directly.
func (e Exposure) admitted(allowlist Sources) Sources {
	if e.Exposed {
		return e.Allow.Or(allowlist)
	}
	return e.Allow.Intersect(allowlist)
}
