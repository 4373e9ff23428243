package policy

import (
	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

const dhcpClientPort = 68

// Cuts returns the open connections that pass under one policy and not under the next.
func Cuts(before, after *Policy, flows []facts.Flow) []facts.Flow {
	was, is := before.Judge(), after.Judge()
	var cut []facts.Flow
	for _, flow := range flows {
		if flow.Open && isCut(was, is, flow) {
			cut = append(cut, flow)
		}
	}
	return cut
}

func isCut(before, after Judge, flow facts.Flow) bool {
	if proxy, wasProxied := before.socketOf(flow); wasProxied {
		now, isProxied := after.socketOf(flow)
		return !isProxied || now != proxy
	}
	_, toInstance := after.policy.topo.Owners[flow.Server.Addr()]
	isDHCP := flow.Protocol == spec.UDP && flow.Server.Port() == dhcpClientPort
	if !toInstance || isDHCP || !before.Admits(flow) {
		return false
	}
	_, wasForwarded := before.forwardOf(flow)
	_, isForwarded := after.forwardOf(flow)
	return !after.Admits(flow) || wasForwarded && !isForwarded
}
