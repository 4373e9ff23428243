package plan

import (
	"fmt"
	"maps"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
)

// LXD starts a device before it records it. If it dies in between, the process or the rules stay, and it never removes them.

// EndProxyProcess ends a process that has outlived our device, or its instance.
type EndProxyProcess struct {
	Device facts.DeviceID `json:"device"`
	PID    int            `json:"pid"`
}

func (s EndProxyProcess) String() string {
	return fmt.Sprintf("end the process %d, which is left over from the proxy device %s", s.PID, s.Device)
}

// Risk implements Step.
func (EndProxyProcess) Risk() Risk { return Connections }

// DeleteProxyRules deletes the rules that have outlived our device.
type DeleteProxyRules struct {
	Device facts.DeviceID `json:"device"`
	// Rules is those of iptables. Those of nftables are found by their chains' names.
	Rules []rules.NATRule `json:"rules,omitempty"`
}

func (s DeleteProxyRules) String() string {
	return fmt.Sprintf("delete the rules that are left over from the proxy device %s", s.Device)
}

// Risk implements Step.
func (DeleteProxyRules) Risk() Risk { return Connections }

// isGone reports whether a device was ours, and its instance no longer has it in that mode.
func (p *planner) isGone(id facts.DeviceID, nat bool) bool {
	if !id.Ours() || p.host.LXD == nil && p.memory.LXD == nil {
		return false
	}
	own := slices.ContainsFunc(p.inventory.Instances, func(instance facts.Instance) bool {
		return slices.ContainsFunc(instance.Proxies, func(proxy facts.Proxy) bool {
			return proxy.NAT == nat && facts.DeviceOf(instance.Ref, proxy.Name) == id
		})
	})
	// Someone else's "my.hostnet-x" has chains that read like those of a device of ours.
	theirs := slices.ContainsFunc(p.inventory.Forwards, func(f facts.LXDForward) bool {
		other := facts.DeviceOf(f.Instance, f.Device)
		return other.Instance+"."+other.Name == id.Instance+"."+id.Name
	})
	return !own && !theirs
}

func (p *planner) strayListeners() (strays []facts.Listener) {
	for _, l := range p.host.Listeners {
		if l.Proxy.Device.Ours() && (l.Proxy.Orphaned || p.isGone(l.Proxy.Device, false)) {
			strays = append(strays, l)
		}
	}
	return strays
}

// planRemnants is never held back as drift, and has no undo: what it removes is open to more than any config asks.
func (p *planner) planRemnants() {
	ended := map[int]bool{}
	for _, l := range p.strayListeners() {
		if !ended[l.Proxy.PID] {
			ended[l.Proxy.PID] = true
			p.add(EndProxyProcess{l.Proxy.Device, l.Proxy.PID})
		}
	}
	translating := p.host.Firewall.ProxyRules()
	for _, id := range slices.SortedFunc(maps.Keys(translating), facts.DeviceID.Compare) {
		if p.isGone(id, true) {
			p.add(DeleteProxyRules{id, translating[id]})
		}
	}
}
