package plan

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/internal/apt"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// bridging is a NIC that can be bridged, and the files that will say so.
type bridging struct {
	nic    facts.Link
	bridge state.Bridge
}

const ownBridge = "make a bridge with that tool, and name the bridge in bridge-nic: it is then used as it is"

func (p *planner) decideBridging() *spec.Error {
	want := p.Attachment
	if !p.mayRelink() {
		return &spec.Error{Cause: fmt.Sprintf("the bridge %s does not exist", want.Parent), Fix: applyAgain}
	}
	nic, _ := p.host.Link(want.NIC)
	bridge := state.Bridge{Name: want.Parent, Kind: p.config.Spec.BridgeType, NIC: nic.Name, MTUBoot: p.host.BootID}
	for _, check := range []func(facts.Link, *state.Bridge) *spec.Error{p.checkNames, p.checkManager, p.checkStacked, p.checkNamedInRules, p.draftFiles} {
		if problem := check(nic, &bridge); problem != nil {
			problem.Entry = cmp.Or(problem.Entry, nic.Name)
			return problem
		}
	}
	p.links.makeBridge, p.links.ready = &bridging{nic, bridge}, true
	return nil
}

func (p *planner) checkNames(nic facts.Link, bridge *state.Bridge) *spec.Error {
	_, hasDatapath := p.host.Link(facts.OVSDatapath)
	switch _, taken := p.host.Link(bridge.Name); {
	case taken:
		return &spec.Error{Cause: fmt.Sprintf("a link named %s exists, and is not ours", bridge.Name), Fix: "choose another bridge-name, or name that bridge in bridge-nic"}
	case !spec.IsLinkName(nic.Name):
		return &spec.Error{Cause: "its name has characters that rules and files can't hold", Fix: "rename it"}
	case bridge.Kind == spec.OVS && !p.host.Setup.OVSRunning && hasDatapath:
		// Two switches would share the kernel's one datapath, and delete each other's ports.
		return &spec.Error{
			Cause: "bridge-type=ovs can't reach this host's Open vSwitch, which has stopped or is a snap's, such as MicroOVN's",
			Fix:   "start it if it has stopped, or use bridge-type=linux; don't install a second one",
		}
	case bridge.Kind == spec.OVS && !p.host.Setup.OVSRunning:
		p.needs(apt.OpenVSwitch)
		return &spec.Error{Cause: "bridge-type=ovs needs Open vSwitch, which is not running", Fix: "install and start openvswitch-switch, or use bridge-type=linux"}
	}
	return nil
}

var netplanOutput = regexp.MustCompile(`^/run/systemd/network/10-netplan-(.+)\.network$`)

func (p *planner) checkManager(nic facts.Link, bridge *state.Bridge) *spec.Error {
	manager := p.host.Setup.Managers[nic.Name]
	id := netplanOutput.FindStringSubmatch(manager.NetworkFile)
	switch {
	case manager.Other != "":
		return &spec.Error{Cause: "it is managed by " + manager.Other + ", and we change only netplan with networkd", Fix: ownBridge}
	case manager.NetworkFile == "":
		return &spec.Error{Cause: "neither netplan nor networkd manages it", Fix: "define it in netplan, or " + strings.Replace(ownBridge, "with that tool", "yourself", 1)}
	case id == nil:
		return &spec.Error{Cause: "it is managed by the plain networkd file " + manager.NetworkFile + ", not by netplan", Fix: ownBridge}
	}
	bridge.ID = id[1]
	return nil
}

// checkStacked finds what takes frames from the NIC, or needs it to keep its address.
func (p *planner) checkStacked(nic facts.Link, _ *state.Bridge) *spec.Error {
	users := p.users(nic.Name, facts.Macvlan, facts.Routed, "ipvlan")
	for _, link := range p.host.Links {
		if link.Parent == nic.Name && link.Kind != facts.VLAN && link.Name != spec.MacvlanLink {
			users = append(users, fmt.Sprintf("the %s link %s", link.Kind, link.Name))
		}
	}
	if len(users) > 0 {
		return &spec.Error{
			Cause: "it can't be a bridge's port while macvlan, routed or tunnel devices use it: " + strings.Join(users, ", "),
			Fix:   "move them to another network first",
		}
	}
	return nil
}

// linkMatch finds what may be a link's name: nftables quotes those wherever they stand, in maps and sets too.
var linkMatch = regexp.MustCompile(`(?:^| )-[io] (\S+)|"([^"]+)"`)

// checkNamedInRules finds rules that would stop matching. Probes look only outward, and would miss that.
func (p *planner) checkNamedInRules(nic facts.Link, bridge *state.Bridge) *spec.Error {
	matches := func(pattern, name string) bool {
		stem, wild := strings.CutSuffix(strings.Replace(pattern, "*", "+", 1), "+")
		return pattern == name || wild && strings.HasPrefix(name, stem)
	}
	namesOnly := func(rule, link, other string) bool {
		covers := func(name string) bool {
			return slices.ContainsFunc(linkMatch.FindAllStringSubmatch(rule, -1), func(match []string) bool { return matches(match[1]+match[2], name) })
		}
		return covers(link) && !covers(other)
	}
	from, to := nic.Name, bridge.Name
	if nic.Name == bridge.Name {
		to = bridge.NIC
	}
	for _, rule := range p.host.Setup.FirewallText {
		if namesOnly(rule, from, to) && !slices.Contains(p.host.Setup.FirewallText, strings.ReplaceAll(rule, from, to)) {
			return &spec.Error{
				Cause: fmt.Sprintf("the firewall rule `%s` names it, and would stop matching once traffic arrives on %s", spec.Shorten(rule), to),
				Fix:   fmt.Sprintf("add the same rule for %s, or take the NIC's name out of it", to),
			}
		}
	}
	for _, rule := range p.host.Setup.PolicyRules {
		if slices.Contains(rule.Links, from) {
			return &spec.Error{Cause: fmt.Sprintf("the `ip rule` of priority %d names it, and would stop matching", rule.Priority), Fix: "match on an address instead"}
		}
	}
	return nil
}

func (p *planner) planBridging(b bridging) {
	create := CreateBridge{b.bridge.Name, b.bridge.Kind, b.nic.Name, b.nic.MAC, b.nic.MTU}
	move := MoveUplink{b.nic.Name, b.bridge.Name, b.bridge.Kind, true, p.host.Setup.Layer3[b.nic.Name]}
	var files []WriteFile
	for _, file := range b.bridge.Files {
		files = append(files, p.write(file.Path, file.Ours))
	}
	p.planMove(move, create, files)
	p.Memory.Bridge = &b.bridge

	p.noteOtherMACs()
	p.note("Juju gives `--to lxd:N` containers a NIC on any bridge of their host, so this link needs DHCP.")
	for _, prefix := range b.nic.Addresses {
		if prefix.Addr().Is4() && prefix.Addr() != p.host.Setup.Managers[b.nic.Name].Lease && !p.inNetplan(prefix.Addr()) {
			p.note("The address %s is in no file. It moves to the bridge, but won't survive a reboot.", prefix)
		}
	}
	for _, route := range move.Layer3.Routes {
		if route.Origin == facts.ByHand {
			p.note("The route to %s is in no file. It moves to the bridge, but won't survive a reboot.", route.RouteKey)
		}
	}
	for _, rule := range p.host.Setup.PolicyRules {
		if rule.ByHand {
			p.note("The `ip rule` of priority %d is in no file. It stays, but won't survive a reboot.", rule.Priority)
		}
	}
}

// planUnbridging keeps the bridge if its files have been edited past our understanding.
func (p *planner) planUnbridging() {
	own := *p.memory.Bridge
	bridge, exists := p.host.Link(own.Name)
	files, err := p.restoredFiles(own)
	if problem := p.checkNamedInRules(bridge, &own); exists && problem != nil {
		err = problem
	}
	if err != nil {
		problem := asProblem(err)
		p.report(Blocking, spec.Error{Option: spec.ModeOption, Cause: fmt.Sprintf("the bridge %s can't be removed: %s", own.Name, problem.Cause), Fix: problem.Fix})
		return
	}
	p.Memory.Bridge = nil
	if !exists {
		for _, file := range files {
			p.add(file, file.reversed())
		}
		p.add(p.proof(Prove{}))
		return
	}
	create := CreateBridge{own.Name, own.Kind, own.NIC, bridge.MAC, bridge.MTU}
	p.planMove(MoveUplink{own.NIC, own.Name, own.Kind, false, p.host.Setup.Layer3[own.Name]}, create, files)
}

// planMove tries the files out from /run, where a reboot forgets them, and puts them in /etc only once the move is proven.
func (p *planner) planMove(move MoveUplink, create CreateBridge, files []WriteFile) {
	var trials, endTrials, persist, restore []Step
	for _, file := range files {
		if trial, ok := p.trialOf(file); ok {
			trials, endTrials = append(trials, trial), append(endTrials, WriteFile{Path: trial.Path})
		}
		persist, restore = append(persist, file), append(restore, file.reversed())
	}
	remove := DeleteBridge{create.Name, create.Kind}
	there, back := []Step{create, PauseNetworkd{}, move}, []Step{PauseNetworkd{}, move.reversed(), remove}
	if !move.Join {
		there, back = []Step{PauseNetworkd{}, move, remove}, []Step{create, PauseNetworkd{}, move.reversed()}
	}
	if members := p.host.Setup.BondMembersAtRisk; len(members) > 0 {
		p.note("This systemd would take the bond members %s down as networkd starts, so networkd leaves them unmanaged until the next boot or `netplan apply`. "+
			"Until then, one that is hot-plugged again does not rejoin its bond.", strings.Join(members, ", "))
	}
	from, to := move.Ends()
	proof := p.proof(Prove{From: from, To: to, Layer3: move.Layer3, Manager: p.host.Setup.Managers[from]})

	p.Steps = slices.Concat(p.Steps, trials, []Step{Generate{}}, there, []Step{HandOver{to, move.Layer3.Addresses}, proof}, persist, endTrials)
	// The undo puts the addresses back first: that is what makes the host reachable.
	p.Undo = slices.Concat(back, endTrials, restore, []Step{Generate{}, HandOver{from, move.Layer3.Addresses}}, p.Undo)
}

// planMTU runs once a boot. networkd gives a bridge its MTU in a way that a port with a smaller one can still lower.
func (p *planner) planMTU() {
	own := p.Memory.Bridge
	if own == nil || own.Kind != spec.Linux || own.MTUBoot == p.host.BootID || p.Relinks {
		return
	}
	bridge, _ := p.host.Link(own.Name)
	nic, _ := p.host.Link(own.NIC)
	if nic.Master != own.Name {
		return
	}
	mtu := bridge.MTU
	if slices.ContainsFunc(p.host.Links, func(port facts.Link) bool { return port.Master == own.Name && port.MTU == mtu && mtu < nic.MTU }) {
		mtu = nic.MTU // such a port was quicker
	}
	p.add(FixMTU{own.Name, mtu})
	fixed := *own
	fixed.MTUBoot, p.Memory.Bridge = p.host.BootID, &fixed
}
