package plan

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Attachment is the network that the mode gives new instances.
type Attachment struct {
	Mode   spec.Mode
	Parent string // the bridge, or macvlan's parent; empty under NAT
	NIC    string // the port of our own bridge
}

func (a Attachment) String() string {
	switch {
	case a.Parent == "":
		return string(a.Mode)
	case a.Mode == spec.Fan:
		return "fan " + a.Parent
	case a.Mode == spec.Macvlan:
		return "macvlan on " + a.Parent
	case a.NIC == "":
		return "bridge " + a.Parent
	}
	return fmt.Sprintf("bridge %s on %s", a.Parent, a.NIC)
}

// relinking is what the links need, decided before any step is planned: the filter and the profiles depend on it.
type relinking struct {
	dropBridge, dropMacvlan bool
	makeBridge              *bridging
	makeMacvlan             bool
	// reroute means entering or leaving routed mode.
	reroute bool
	// fan is the step that sets the Fan up, and its undo.
	fan [2]Step
	// ready means that the attachment exists once this plan has run.
	ready bool
	// held means that the mode can't be carried out, so all that it has set up stays as it is.
	held bool
	// later means that the attachment is built by a second plan, once the old one is out of the way.
	later bool
}

func (r relinking) changesLinks() bool {
	return r.dropBridge || r.dropMacvlan || r.makeBridge != nil || r.makeMacvlan || r.reroute
}

func (p *planner) decideMode() {
	p.Memory.Bridge, p.Memory.Macvlan = p.memory.Bridge, p.memory.Macvlan
	p.Attachment.Mode = p.config.Spec.EffectiveMode()
	if mode := p.Attachment.Mode; mode != spec.Bridge && mode != spec.Macvlan && len(p.config.Spec.BridgeNIC) > 0 {
		p.note("mode=%s ignores bridge-nic. To bridge, set mode=bridge too.", mode)
	}
	if problem := p.relink(); problem != nil {
		if problem.Option = spec.BridgeNIC; p.Attachment.Mode == spec.Fan {
			problem.Option = spec.FanUnderlay
		}
		p.report(Blocking, *problem)
		p.links, p.Memory.Uplink = relinking{held: true}, p.memory.Uplink
	}
}

func (p *planner) relink() *spec.Error {
	if problem := p.chooseAttachment(); problem != nil {
		return problem
	}
	if problem := p.retireOldLinks(); problem != nil {
		return problem
	}
	want, own := p.Attachment, p.memory.Bridge
	_, exists := p.host.Link(want.Parent)
	switch {
	case want.Mode == spec.Fan && p.links.dropBridge:
		p.links.later = true // LXD binds the Fan to the link that has the address when it is set up
	case want.Mode == spec.Fan:
		return p.decideFan()
	case want.Parent == "":
	case p.links.dropBridge && (want.NIC != "" || want.Parent == own.NIC):
		p.links.later = true
		p.note("Then the host goes on to %s.", want)
	case want.NIC != "" && p.memory.Routed:
		p.links.later = true // our routes to peers go first, or they would move with the uplink
	case want.NIC != "" && own != nil && exists:
		p.links.ready = true
	case want.NIC != "":
		return p.decideBridging()
	case want.Mode == spec.Macvlan:
		p.links.makeMacvlan = p.memory.Macvlan != want.Parent && p.mayRelink()
		p.links.ready = p.links.makeMacvlan || p.memory.Macvlan == want.Parent
	default:
		p.links.ready = true
	}
	return nil
}

// mayRelink reports whether this plan can change links, and asks for the facts that it takes.
func (p *planner) mayRelink() bool {
	p.NeedsSetup = !p.repairing && p.host.Setup == nil
	return !p.repairing && !p.NeedsSetup
}

func (p *planner) chooseAttachment() *spec.Error {
	if mode := p.Attachment.Mode; mode != spec.Bridge && mode != spec.Macvlan {
		return nil
	}
	uplink, problem := p.findUplink()
	if problem != nil {
		return problem
	}
	own := p.memory.Bridge
	if uplink.Master == facts.OVSDatapath && own != nil && own.Kind == spec.OVS && own.NIC == uplink.Name {
		uplink.Master = own.Name // Open vSwitch is restarting, or has yet to start
	}
	master, _ := p.host.Link(uplink.Master)
	if master.IsBridge() && (own == nil || master.Name != own.Name) {
		uplink = master
	}
	p.Attachment.Parent = uplink.Name
	switch {
	case uplink.IsBridge() && slices.Contains(p.inventory.private(), uplink.Name):
		return &spec.Error{Entry: uplink.Name, Cause: "that is LXD's own bridge, which no other machine is on", Fix: "name the NIC that faces the network, or write auto"}
	case uplink.IsBridge():
		p.note("%s is a bridge already. It is used as it is, and never deleted.", uplink.Name)
		return nil
	case p.Attachment.Mode == spec.Bridge:
		p.Attachment.Parent, p.Attachment.NIC = p.config.Spec.BridgeName, uplink.Name
	}
	return p.checkCarriesOtherMACs(uplink)
}

// findUplink returns the first NIC of bridge-nic that this host has. Our own bridge stands for its NIC.
func (p *planner) findUplink() (facts.Link, *spec.Error) {
	option := spec.Join(p.config.Spec.BridgeNIC, ",")
	candidates := p.config.Spec.BridgeNIC
	if p.memory.Uplink.Option == option {
		candidates = []spec.Uplink{{Name: p.memory.Uplink.Link}}
	}
	for _, candidate := range candidates {
		at := slices.IndexFunc(p.host.Links, func(link facts.Link) bool { return p.picks(candidate, link) })
		if at < 0 {
			continue
		}
		link := p.host.Links[at]
		if own := p.memory.Bridge; own != nil && link.Name == own.Name {
			link, _ = p.host.Link(own.NIC)
		}
		p.Memory.Uplink = state.Uplink{Option: option, Link: link.Name}
		return link, nil
	}
	var names []string
	for _, link := range p.host.Links {
		if len(link.Addresses) > 0 && !slices.Contains(p.inventory.private(), link.Name) {
			names = append(names, link.Name)
		}
	}
	return facts.Link{}, &spec.Error{Entry: option, Cause: "this host has no such NIC", Fix: "those with an address are: " + strings.Join(names, ", ")}
}

func (p *planner) picks(uplink spec.Uplink, link facts.Link) bool {
	switch {
	case uplink.Default:
		return link.Name == p.host.DefaultLink
	case uplink.MAC != "":
		// A VLAN, and the members of a bond, share the MAC of the link that is meant.
		parent, _ := p.host.Link(link.Parent)
		master, _ := p.host.Link(link.Master)
		return link.MAC == uplink.MAC && parent.MAC != link.MAC && master.Kind != facts.Bond
	case uplink.Name != "":
		return strings.EqualFold(link.Name, uplink.Name)
	}
	return slices.ContainsFunc(link.Addresses, func(a netip.Prefix) bool { return uplink.Network.Contains(a.Addr()) })
}

const applyAgain = "run `hostnet apply`, or the retry action"

const otherWays = "keep mode=nat, and reach instances through forwards (expose)"

func (p *planner) checkCarriesOtherMACs(nic facts.Link) *spec.Error {
	master, _ := p.host.Link(nic.Master)
	switch {
	case nic.Wireless:
		return &spec.Error{Entry: nic.Name, Cause: "a Wi-Fi client can't carry other machines' MACs", Fix: otherWays}
	case nic.MAC == "" || !slices.Contains([]facts.LinkKind{facts.Physical, facts.Veth, facts.Bond, facts.VLAN}, nic.Kind):
		return &spec.Error{Entry: nic.Name, Cause: fmt.Sprintf("it is a link of kind %s, and not Ethernet, a bond or a VLAN", nic.Kind), Fix: "name another NIC, or " + otherWays}
	case nic.Master == facts.OVSDatapath:
		return &spec.Error{
			Entry: nic.Name, Cause: "it is a port of an Open vSwitch that ovs-vsctl does not reach, such as MicroOVN's",
			Fix: fmt.Sprintf("name another NIC, or its bridge, which that switch's `ovs-vsctl port-to-br %s` gives", nic.Name),
		}
	case nic.Master != "" && !master.IsBridge():
		return &spec.Error{Entry: nic.Name, Cause: fmt.Sprintf("it belongs to the %s %s", master.Kind, master.Name), Fix: "name a link that stands by itself, such as a bond"}
	}
	return nil
}

// retireOldLinks drops what an earlier mode made, unless it is still used.
func (p *planner) retireOldLinks() *spec.Error {
	want := p.Attachment
	if own := p.memory.Bridge; own != nil && (want.Parent != own.Name || want.NIC != own.NIC || p.config.Spec.BridgeType != own.Kind) {
		inTheWay := want.NIC != "" || want.Parent == own.NIC
		drop, problem := p.retire("the bridge "+own.Name, p.bridgeUsers(own), inTheWay)
		if p.links.dropBridge = drop; problem != nil {
			return problem
		}
	}
	if parent := p.memory.Macvlan; parent != "" && (want.Mode != spec.Macvlan || want.Parent != parent) {
		inTheWay := want.NIC == parent || want.Mode == spec.Macvlan
		drop, problem := p.retire("macvlan on "+parent, p.users(parent, facts.Macvlan), inTheWay)
		p.links.dropMacvlan = drop
		return problem
	}
	return nil
}

func (p *planner) retire(network string, users []string, inTheWay bool) (drop bool, _ *spec.Error) {
	if p.host.LXD == nil && !errors.Is(p.host.LXDError, facts.ErrNoLXD) && len(users) == 0 {
		users = []string{"whatever LXD, which does not answer, may have there"}
	}
	if len(users) == 0 && !inTheWay && !p.sweeps && !p.changesMode() {
		// Nobody asked for a change to the uplink just now, and none may ride along with a new allowlist.
		p.report(Warning, spec.Error{Option: spec.ModeOption, Cause: network + " is no longer used", Fix: "to remove it, " + applyAgain})
		return false, nil
	}
	if len(users) == 0 {
		if drop = p.mayRelink(); drop || !inTheWay {
			return drop, nil
		}
		return false, &spec.Error{Cause: network + " is in the way", Fix: applyAgain}
	}
	use := fmt.Sprintf("%s is still used by %s", network, strings.Join(users, ", "))
	if inTheWay {
		return false, &spec.Error{Cause: use, Fix: "set mode=nat, run move-instances, and then make this change"}
	}
	p.stays(use)
	return false, nil
}

func (p *planner) stays(use string) {
	p.Staying = append(p.Staying, use)
	p.report(Warning, spec.Error{Option: spec.ModeOption, Cause: use + ", so it stays", Fix: "it goes once move-instances has moved them"})
}

func (p *planner) changesMode() bool {
	before, after := p.committed.Spec, p.config.Spec
	return before.EffectiveMode() != after.EffectiveMode() || !slices.Equal(before.BridgeNIC, after.BridgeNIC)
}

// users names the instances, and the profiles other than those we switched, that have a NIC on a link.
func (p *planner) users(link string, types ...facts.NICType) []string {
	var users []string
	for _, instance := range p.inventory.Instances {
		if slices.ContainsFunc(instance.NICs, func(nic facts.NIC) bool { return nic.Parent == link && slices.Contains(types, nic.Type) }) {
			users = append(users, instance.Ref.String())
		}
	}
	for _, profile := range p.inventory.Profiles {
		for device, nic := range profile.NICs {
			ours := profile.Switch != nil && profile.Switch.Device == device && profile.Switch.Holds(nic)
			if !ours && nic["parent"] == link && slices.Contains(types, facts.NICType(nic["nictype"])) {
				users = append(users, "the profile "+profile.Ref.String())
				break
			}
		}
	}
	return users
}

func (p *planner) bridgeUsers(own *state.Bridge) []string {
	users := p.users(own.Name, facts.Bridged, facts.Macvlan, facts.Routed)
	ports := p.inventory.ports()
	for _, link := range p.host.Links {
		if (link.Master == own.Name || link.Parent == own.Name) && link.Name != own.NIC && !slices.Contains(ports, link.Name) {
			users = append(users, "the link "+link.Name)
		}
	}
	return users
}

// planLinks plans what decideMode chose.
func (p *planner) planLinks() {
	if !p.links.changesLinks() {
		p.planRoutes()
		return
	}
	p.Relinks = true
	if !p.host.Setup.Installed {
		p.add(Install{})
	}
	if p.Attachment.Mode != spec.Routed || !p.links.dropBridge {
		p.planRoutes() // otherwise they would be moved with the uplink; the next plan adds them
	}
	if p.links.dropMacvlan {
		p.add(SetMacvlan{}, SetMacvlan{Parent: p.memory.Macvlan})
		p.Memory.Macvlan = ""
	}
	if p.links.makeMacvlan {
		p.add(SetMacvlan{Parent: p.Attachment.Parent}, SetMacvlan{})
		p.Memory.Macvlan = p.Attachment.Parent
		p.noteOtherMACs()
	}
	switch {
	case p.links.makeBridge != nil:
		p.planBridging(*p.links.makeBridge)
	case p.links.dropBridge:
		p.planUnbridging()
	default:
		p.add(p.proof(Prove{}))
	}
}

func (p *planner) noteOtherMACs() {
	p.note("Instances' own MACs will appear on the network. Rented servers and clouds often drop them, and some lock the server for it; "+
		"that the host still works does not show that instances will. If in doubt, %s.", otherWays)
}
