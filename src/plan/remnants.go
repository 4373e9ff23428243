package plan

import (
	"fmt"
	"maps"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
)

// LXD starts a device before it records it. If it dies in between, the process or the rules stay, and it never removes them.
// Their removal is never held back as drift, and has no undo: they are open to more than any config asks.

// EndProxyProcess ends a process that has outlived our device, or its instance.
type EndProxyProcess struct {
	Device facts.DeviceID `json:"device"`
	PID    int            `json:"pid"`
}

func (s EndProxyProcess) String() string {
	return fmt.Sprintf("end the process %d of the proxy device %s, which is no longer in use", s.PID, s.Device)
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
	inherited := slices.ContainsFunc(p.inventory.Forwards, func(f facts.LXDForward) bool { return facts.DeviceOf(f.Instance, f.Device) == id })
	return !own && !inherited
}

// mayRemove distrusts LXD's last answer, which can be older than a device. While LXD is down, one that no forward wants goes either way.
func (p *planner) mayRemove(id facts.DeviceID) bool {
	return p.host.LXD != nil || p.host.LXDError != nil && !slices.ContainsFunc(p.Forwards, func(f Forward) bool {
		return slices.ContainsFunc(f.proxies, func(proxy facts.Proxy) bool { return facts.DeviceOf(f.instance.Ref, proxy.Name) == id })
	})
}

func (p *planner) strayListeners() (strays []facts.Listener) {
	for _, l := range p.host.Listeners {
		if l.Proxy.Device.Ours() && (l.Proxy.Orphaned || p.isGone(l.Proxy.Device, false)) {
			strays = append(strays, l)
		}
	}
	return strays
}

// planStrayProcesses may fail, since the gate keeps their ports closed.
func (p *planner) planStrayProcesses() {
	ended := map[int]bool{}
	for _, l := range p.strays {
		if !ended[l.Proxy.PID] && p.mayRemove(l.Proxy.Device) {
			ended[l.Proxy.PID] = true
			p.add(EndProxyProcess{l.Proxy.Device, l.Proxy.PID})
		}
	}
}

// planStrayRules must succeed before the gate changes, which does not know their ports.
func (p *planner) planStrayRules() {
	for _, id := range slices.SortedFunc(maps.Keys(p.proxyRules), facts.DeviceID.Compare) {
		if p.isGone(id, true) && p.mayRemove(id) {
			p.add(DeleteProxyRules{id, p.proxyRules[id]})
		}
	}
}
