package plan

import (
	"cmp"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/netplan"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// NoticeLoss marks a state as lost if it accounts for nothing, while the host has rules or a bridge of ours.
// It then rebuilds from the host what it takes to remove that bridge. The facts must have their Files.
func NoticeLoss(st state.State, host facts.Facts) state.State {
	if !st.AccountsForNothing() {
		return st
	}
	if bridge := findOwnBridge(host); bridge != nil {
		st.Memory.Bridge, st.Memory.Originals.Switches = bridge, facts.FilterSwitches(bridge.Name)
		// A --set starts from these, and so keeps the bridge.
		if bridged, err := st.Config.Spec.With(bridge.Options()); err == nil {
			st.Config.Spec = bridged
		}
	}
	if own := st.Memory.Bridge; own != nil {
		st.Lost = cmp.Or(st.Lost, "the bridge "+own.Name+" is ours, and has no state behind it")
	} else if host.Firewall.Rules.Has(rules.Host) {
		st.Lost = cmp.Or(st.Lost, "rules of ours were found with no state behind them")
	}
	return st
}

// findOwnBridge goes by our drop-in. A bridge's name proves nothing: `hostnet netplan` writes files for people to use by hand.
func findOwnBridge(host facts.Facts) *state.Bridge {
	files, _ := netplanFiles(host.Files)
	for _, bridge := range host.Links {
		if host.Files[dropInPath(bridge.Name)] == nil {
			continue
		}
		id, added, defined := netplan.PortOf(files, bridge.Name)
		at := slices.IndexFunc(host.Links, func(port facts.Link) bool { return port.Master == bridge.Name && port.MAC == bridge.MAC })
		if !defined || at < 0 {
			continue
		}
		own := &state.Bridge{Name: bridge.Name, Kind: spec.Linux, NIC: host.Links[at].Name, ID: id, Added: added, MTUBoot: host.BootID}
		if bridge.Kind == facts.OVSBridge {
			own.Kind = spec.OVS
		}
		// The originals of netplan's files went with the state, so those will be edited back.
		for _, path := range []string{dropInPath(bridge.Name), sysctlFile, cloudInitOff} {
			if ours := host.Files[path]; ours != nil {
				own.Files = append(own.Files, state.FileChange{Path: path, Ours: ours})
			}
		}
		return own
	}
	return nil
}

// leaveAlone is the plan for a host whose state is lost: what it has stays until someone decides.
func (p *planner) leaveAlone(lost state.State) Plan {
	p.Memory, p.Attachment = p.memory, Attachment{Mode: spec.NAT}
	if own := p.memory.Bridge; own != nil {
		p.Attachment = Attachment{Mode: spec.Bridge, Parent: own.Name, NIC: own.NIC}
	}
	loss := *lost.Loss()
	if p.host.Firewall.Rules.Owned(rules.TableID{Family: rules.IPv4, Name: rules.Mangle}, rules.Host).Empty() {
		loss.Cause = "no filter is loaded, so instances are open to all: " + loss.Cause
	}
	p.report(Blocking, loss)
	return p.Plan
}
