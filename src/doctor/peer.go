package doctor

import (
	"cmp"
	"fmt"

	"lxd-hostnet/src/facts"
)

// checkPeers passes over those whose silence another finding may explain.
func (e *exam) checkPeers() {
	if e.Changing || e.found(PackageMissing, ServiceStopped, Drift, SubnetOverlap, PeerOverlap) {
		return
	}
	for _, peer := range e.Plan.Peers {
		name := cmp.Or(peer.Name, peer.Address.String())
		switch e.Pings[peer.Address] {
		case facts.PingAnswered:
		case facts.PingAnsweredToHost:
			e.find(PeerSilent, fmt.Sprintf("the peer %s answers this host, and not its instances", name),
				[]string{fmt.Sprintf("%s does not answer pings from %s", peer.Address, e.Plan.Subnet)},
				onHost(byHand(fmt.Sprintf("run `hostnet doctor` on %s, and see that it has %s=%s as a peer, with the same routed-tunnel", name, e.Plan.Address, e.Plan.Subnet))).
					note("A network that drops foreign source addresses needs routed-tunnel=vxlan, and a firewall between the hosts must pass that tunnel."))
		case facts.PingUnanswered:
			e.find(PeerSilent, fmt.Sprintf("the peer %s does not answer", name), []string{fmt.Sprintf("%s answers no ping", peer.Address)},
				onHost(byHand(fmt.Sprintf("see that %s runs, that this is its address, and that no firewall drops ICMP to it", peer.Address))))
		}
	}
}
