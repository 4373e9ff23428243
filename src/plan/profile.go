package plan

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

// listed reports whether the profile option names a profile.
func (p Plan) listed(profile spec.Ref) bool {
	return slices.ContainsFunc(p.config.Spec.Profiles, func(name spec.Ref) bool {
		found, _ := p.inventory.FindProfile(name)
		return found.Ref == profile && !profile.IsZero()
	})
}

// planProfileReturns gives back the profiles that should not be ours. It comes before
// any network is removed, so that no instance can be created on one that is going.
func (p *planner) planProfileReturns() {
	if p.host.LXD == nil || p.links.held || !p.mayGiveBack() {
		return
	}
	leaving := p.links.dropBridge || p.links.dropMacvlan
	for _, profile := range p.inventory.Profiles {
		switched := profile.Switch
		if switched == nil || p.Attachment.Parent != "" && p.listed(profile.Ref) && !leaving {
			continue
		}
		now := profile.NICs[switched.Device]
		p.add(p.editProfile(profile, switched.Undone(now), nil), EditProfile{Profile: profile.Ref, Device: switched.Device, NIC: now, Switch: switched})
	}
}

// planProfileSwitches comes last: the network and its filter must be there for the first instance.
func (p *planner) planProfileSwitches() {
	if p.host.LXD == nil || !p.links.ready {
		return
	}
	if !p.everyMemberHas() || !p.isWriter() {
		return
	}
	for _, ref := range p.config.Spec.Profiles {
		profile, found := p.inventory.FindProfile(ref)
		if !found {
			p.report(Warning, spec.Error{Option: spec.Profile, Entry: ref.String(), Cause: "the profile " + ref.String() + " does not exist", Fix: "it is switched when it does"})
			continue
		}
		p.switchProfile(profile)
	}
	var missed []spec.Ref
	for _, instance := range p.inventory.Instances {
		if len(instance.NICs) > 0 && !p.follows(instance) && instance.NICs[0].Parent != p.Attachment.Parent {
			missed = append(missed, instance.Ref)
		}
	}
	if len(missed) > 0 {
		p.note("The profile option misses %s, whose NIC is their own or another profile's.", Brief(missed))
	}
}

// follows reports whether an instance's first NIC is, or but for our pin would be, that of a listed profile.
func (p *planner) follows(instance facts.Instance) bool {
	device := instance.NICs[0].Device
	_, profile := p.inventory.Inherited(instance, device)
	_, own := instance.Own[device]
	_, pinned := instance.Pins[device]
	return p.listed(profile) && (!own || pinned)
}

func (p *planner) switchProfile(profile facts.Profile) {
	if profile.Bare && profile.Ref == spec.DefaultProfile {
		// A NIC there now would make `lxd init` fail, or skip its own network.
		p.report(Warning, spec.Error{Option: spec.Profile, Cause: "LXD is not initialised yet", Fix: "the default profile is switched when it is"})
		return
	}
	device := profile.FirstNIC()
	now := profile.NICs[device]
	switched := facts.ProfileSwitch{Device: device, Original: now}
	if profile.Switch != nil {
		switched.Original = profile.Switch.Original
	}
	switched.Ours = p.attachedNIC(now, device)
	p.keep("the profile "+profile.Ref.String(), ordinary, p.Attachment, func() {
		if !now.Equal(switched.Ours) || profile.Unnoted {
			p.Steps = append(p.Steps, p.editProfile(profile, switched.Ours, &switched)) // Deferred, so it needs no undo
		}
	})
}

// attachedNIC keeps those of a NIC's keys that mean the same on the new network.
func (p *planner) attachedNIC(nic facts.Device, device string) facts.Device {
	nicType := facts.Bridged
	if p.Attachment.Mode == spec.Macvlan {
		nicType = facts.Macvlan
	}
	if (facts.NICType(nic["nictype"]) == nicType || p.Attachment.Mode == spec.Fan) && nic.Network() == p.Attachment.Parent {
		return nic
	}
	attached := facts.Device{"type": "nic", "nictype": string(nicType), "parent": p.Attachment.Parent}
	if p.Attachment.Mode == spec.Fan {
		attached = facts.Device{"type": "nic", "network": p.Attachment.Parent}
	}
	if nic == nil {
		attached["name"] = device
	}
	for _, key := range slices.Sorted(maps.Keys(nic)) {
		_, set := attached[key]
		bridgedOnly := strings.HasPrefix(key, "limits.") || slices.Contains([]string{"security.mac_filtering", "security.port_isolation", "queue.tx.length"}, key)
		switch {
		case set || slices.Contains([]string{"network", "nictype", "parent"}, key):
		case key == "name" || key == "boot.priority" || key == "vlan" || strings.HasPrefix(key, "user.") || bridgedOnly && nicType == facts.Bridged:
			attached[key] = nic[key]
		default:
			p.note("New instances don't get %s=%s of their profile's %s: it has no meaning on %s.", key, nic[key], device, p.Attachment.Parent)
		}
	}
	return attached
}

func (p *planner) editProfile(profile facts.Profile, nic facts.Device, switched *facts.ProfileSwitch) EditProfile {
	edit := EditProfile{Profile: profile.Ref, Device: profile.FirstNIC(), NIC: nic, Switch: switched}
	for _, instance := range p.inventory.Instances {
		_, own := instance.Own[edit.Device]
		if !own && slices.Contains(instance.Profiles, profile.Ref) && !nic.Equal(profile.NICs[edit.Device]) {
			edit.Pins = append(edit.Pins, instance.Ref)
		}
	}
	return edit
}

// planUnpins removes the pins that hold an instance where its profile would put it anyway.
func (p *planner) planUnpins() {
	editing := slices.ContainsFunc(p.Steps, func(step Step) bool { _, is := step.(EditProfile); return is })
	for _, instance := range p.inventory.Instances {
		for _, device := range slices.Sorted(maps.Keys(instance.Pins)) {
			pin := instance.Pins[device]
			inherited, _ := p.inventory.Inherited(instance, device)
			if p.host.LXD != nil && !editing && instance.AddressPin.Device != device && (pin.Equal(inherited) || !pin.Equal(instance.Own[device])) {
				p.add(Unpin{Instance: instance.Ref, Device: device})
			}
		}
	}
}

// checkPins finds the instances whose pinned NIC hides a later change to their profile's, other than a change of mode.
func (p *planner) checkPins() {
	for _, instance := range p.inventory.Instances {
		for _, device := range slices.Sorted(maps.Keys(instance.Pins)) {
			pin := instance.Pins[device]
			inherited, ref := p.inventory.Inherited(instance, device)
			profile, _ := p.inventory.FindProfile(ref)
			sameNetwork := pin.Network() == inherited.Network()
			byMode := profile.Switch != nil && pin.Equal(profile.Switch.Original) || !sameNetwork && (instance.AddressPin.Device != device || profile.Switch != nil)
			if ref.IsZero() || byMode || pin.Equal(inherited) || !pin.Equal(instance.Own[device]) {
				continue
			}
			p.report(Warning, spec.Error{
				Cause: fmt.Sprintf("%s does not get the change to %s of the profile %s, since we pinned its NIC", instance.Ref, device, ref),
				Fix:   spec.Shell("to take it, which replugs the NIC, run `hostnet move-instances %s`", instance.Ref),
			})
		}
	}
}

// noteBorrowedBridges lists the instances that we put on a bridge of the operator's, and that stay there when the mode is gone.
func (p *planner) noteBorrowedBridges() {
	for _, instance := range p.inventory.Instances {
		for _, nic := range instance.NICs {
			ours := p.memory.Bridge != nil && nic.Parent == p.memory.Bridge.Name || nic.Parent == spec.FanNetwork
			if !ours && nic.Type == facts.Bridged && nic.Parent != p.Attachment.Parent && p.placed(instance, nic.Device) {
				p.Staying = append(p.Staying, fmt.Sprintf("%s is still used by %s", nic.Parent, instance.Ref))
			}
		}
	}
}

// placed reports whether an instance has a NIC by our doing, which its profiles, once given back, would not give it.
func (p *planner) placed(instance facts.Instance, device string) bool {
	now, ref := p.inventory.Inherited(instance, device)
	original := now
	for _, profile := range p.inventory.Profiles {
		if profile.Ref == ref && profile.Switch != nil && profile.Switch.Device == device {
			original = profile.Switch.Original
		}
	}
	if own, ok := instance.Own[device]; ok {
		return own.Equal(instance.Pins[device]) && !own.Equal(original)
	}
	return !now.Equal(original)
}

// checkPlacement finds instances that the mode has not served.
func (p *planner) checkPlacement() {
	if !p.links.ready || p.Relinks {
		return
	}
	private := p.inventory.private()
	for _, instance := range p.inventory.Instances {
		if len(instance.NICs) == 0 || !instance.Running {
			continue
		}
		nic := instance.NICs[0]
		if exposure, is := p.exposure(instance); is && !exposure.Exposed && slices.Contains(private, nic.Parent) {
			p.report(Warning, spec.Error{
				Option: spec.ModeOption, Cause: fmt.Sprintf("the controller %s is left behind NAT on %s", instance.Ref, nic.Parent),
				Fix: "set expose-controller=true; moving it would change the address that its agents know",
			})
		}
		// An advertisement gets an instance an IPv6 address even where nothing that it sends gets out.
		leased := func(addr netip.Addr) bool { return addr.Is4() || !slices.ContainsFunc(p.host.Primary, netip.Addr.Is4) }
		if nic.Parent == p.Attachment.Parent && p.Attachment.Mode != spec.Fan && !slices.ContainsFunc(nic.Addresses, leased) {
			p.report(Warning, spec.Error{
				Option: spec.ModeOption, Cause: fmt.Sprintf("%s has no address on %s yet", instance.Ref, nic.Parent),
				Fix: "if that lasts, the network has no DHCP or drops unknown MACs: " + otherWays,
			})
		}
	}
}
