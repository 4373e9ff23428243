package mode

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan/internal/draft"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// The controller may be behind the tunnel, so a pair of hosts never gives up a path before both have the next.
// A pair goes to WireGuard at its first handshake, which both see without Juju. It leaves once both have said that they accept the other tunnel.

// decideSwitching finds the peers that still go by an earlier tunnel.
func (s *stage) decideSwitching() {
	previous := s.request.PreviousMemory
	if !s.request.Config.Spec.Encrypts() || !previous.Routed {
		return
	}
	starting := !previous.WireGuard.Required
	for _, peer := range s.listedPeers() {
		_, handshake := s.currentKey(peer.WireGuard)
		if (starting || slices.Contains(previous.WireGuard.Switching, peer.Address)) && !handshake.Live {
			s.switching = append(s.switching, peer.Address)
		}
	}
	if s.earlier = previous.WireGuard.Earlier; starting {
		s.earlier = s.request.Committed.Spec.RoutedTunnel
	}
}

// currentKey is the one of a host's two that it was last heard from with. So its peers follow a rotation by themselves.
func (s *stage) currentKey(offer facts.Offer) (spec.Key, facts.Handshake) {
	handshakes := s.topo.Host.Mesh.WireGuard.Handshakes
	if next := handshakes[offer.NextKey]; next.At.After(handshakes[offer.Key].At) {
		return offer.NextKey, next
	}
	return offer.Key, handshakes[offer.Key]
}

// pair decides whether a peer is on the WireGuard link, and whether our traffic to it goes that way.
func (s *stage) pair(peer *Peer) {
	offer := peer.WireGuard
	if s.request.Config.Spec.Encrypts() {
		peer.Keyed, peer.Encrypted = !offer.Key.IsZero(), !slices.Contains(s.switching, peer.Address)
	} else {
		peer.Keyed = offer.Use != "" && slices.Contains(s.request.PreviousMemory.WireGuard.Keyed, peer.Address)
		peer.Encrypted = peer.Keyed && offer.Use == facts.WireGuardRequired
	}
	if peer.Keyed {
		peer.Key, peer.Handshake = s.currentKey(offer)
	}
}

// withdrawTakenKeys keeps a key with its first holder, as when a machine was copied with its disk.
func (s *stage) withdrawTakenKeys() {
	own := s.topo.Host.Mesh.WireGuard
	holders := map[spec.Key]string{own.Key: thisHost, own.NextKey: thisHost}
	for _, client := range s.request.Config.Spec.VPNClients {
		holders[client.Key] = "the client " + client.Name
	}
	for i := range s.Peers {
		peer := &s.Peers[i]
		for _, key := range keysOf(*peer) {
			if holder, taken := holders[key]; taken {
				peer.Keyed, peer.Key, peer.Handshake = false, spec.Key{}, facts.Handshake{}
				s.draft.Block(draft.Issue{
					Code: draft.PeerKeyTaken, Subject: draft.About(peer.Address), Option: spec.Peers,
					Cause: fmt.Sprintf("%s has the key of %s", NameOf(*peer), holder), Fix: "give it one of its own, with `hostnet rotate-key --now` there",
				})
				break
			}
			holders[key] = NameOf(*peer)
		}
	}
}

// keysOf lists those of a peer that are on the link.
func keysOf(peer Peer) []spec.Key {
	if !peer.Keyed {
		return nil
	}
	return slices.DeleteFunc([]spec.Key{peer.WireGuard.Key, peer.WireGuard.NextKey}, spec.Key.IsZero)
}

func (s *stage) checkPairs() {
	warn := func(code draft.Code, peer Peer, cause, fix string) {
		s.draft.Warn(draft.Issue{Code: code, Subject: draft.About(peer.Address), Option: spec.RoutedTunnel, Cause: cause, Fix: fix})
	}
	const giveKey = "set routed-tunnel=wireguard there, and for a host in peers, list what `hostnet peer-entry` prints there"
	for _, peer := range s.Peers {
		switch name := NameOf(peer); {
		case !s.request.Config.Spec.Encrypts():
		case !peer.Encrypted:
			warn(draft.PeerSwitching, peer, fmt.Sprintf("traffic to %s is not encrypted until there has been a handshake", name), giveKey)
		case peer.WireGuard.Key.IsZero():
			warn(draft.PeerHasNoKey, peer, fmt.Sprintf("the key of %s is not known yet, so nothing is sent to it", name), giveKey)
		case !peer.Handshake.Live && !peer.Handshake.At.IsZero():
			warn(draft.PeerLost, peer, fmt.Sprintf("%s has not answered since %s", name, peer.Handshake.At.Format(time.RFC3339)), "see why with `hostnet doctor`")
		}
	}
	if fan, exists := findFan(s.topo); exists && len(fan.Users) > 0 && s.request.Config.Spec.Encrypts() {
		s.draft.Warn(draft.Issue{
			Code: draft.FanUnencrypted, Option: spec.RoutedTunnel, Cause: fmt.Sprintf("the traffic of the instances on %s is not encrypted", fan.Name),
			Fix: "run move-instances on each member",
		})
	}
}

// pairsMemory is what the next plan must know of each pair.
func (s *stage) pairsMemory() state.WireGuard {
	memory := state.WireGuard{Linked: s.link.Port != 0, Required: s.request.Config.Spec.Encrypts(), Switching: s.switching, Encrypted: s.WireGuard.Encrypted}
	if len(s.switching) > 0 {
		memory.Earlier = s.earlier
	}
	for _, peer := range s.Peers {
		if peer.Keyed {
			memory.Keyed = append(memory.Keyed, peer.Address)
		}
	}
	return memory
}

// NoRoutes is the entries that keep some subnets' traffic from any other path.
func NoRoutes(subnets []netip.Prefix) (entries []facts.MeshEntry) {
	for _, subnet := range subnets {
		entries = append(entries, facts.MeshEntry{Kind: facts.NoRoute, To: subnet})
	}
	return entries
}
