package mode

import (
	"fmt"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan/internal/draft"
	"lxd-hostnet/src/spec"
)

// currentKey is the one of a host's two that it was last heard from with. So its peers follow a rotation by themselves.
func (s *stage) currentKey(offer facts.Offer) (spec.Key, facts.Handshake) {
	offer, handshakes := s.withoutRetired(offer), s.topo.Host.Mesh.WireGuard.Handshakes
	if next := handshakes[offer.NextKey]; next.At.After(handshakes[offer.Key].At) {
		return offer.NextKey, next
	}
	return offer.Key, handshakes[offer.Key]
}

// retiredKey is the one of a host's two that it has been seen to give up, if any. Whoever has a copy of it gets nothing back.
func (s *stage) retiredKey(offer facts.Offer) spec.Key {
	if offer.NextKey.IsZero() {
		return spec.Key{}
	}
	keys, handshakes := []spec.Key{offer.Key, offer.NextKey}, s.topo.Host.Mesh.WireGuard.Handshakes
	if at := slices.IndexFunc(keys, func(key spec.Key) bool { return slices.Contains(s.request.PreviousMemory.WireGuard.Retired, key) }); at >= 0 {
		return keys[at]
	}
	// Keys that are listed by hand may come in either order.
	for i, key := range keys {
		if last := handshakes[key].At; !last.IsZero() && handshakes[keys[1-i]].At.After(last) {
			return key
		}
	}
	return spec.Key{}
}

func (s *stage) withoutRetired(offer facts.Offer) facts.Offer {
	switch s.retiredKey(offer) {
	case offer.NextKey:
		offer.NextKey = spec.Key{}
	case offer.Key:
		offer.Key, offer.NextKey = offer.NextKey, spec.Key{}
	}
	return offer
}

func (s *stage) retiredKeys() (keys []spec.Key) {
	for _, peer := range s.listedPeers() {
		if key := s.retiredKey(peer.WireGuard); !key.IsZero() {
			keys = append(keys, key)
		}
	}
	return keys
}

// withdrawTakenKeys keeps a key with its first holder, as when a machine was copied with its disk.
func (s *stage) withdrawTakenKeys() {
	own := s.topo.Host.Mesh.WireGuard
	holders := map[spec.Key]string{own.Key: thisHost, own.NextKey: thisHost}
	for _, client := range s.request.Config.Spec.VPNClients {
		holders[client.Key] = "the client " + client.Name
	}
	var known, newcomers []*Peer
	for i := range s.Peers {
		if peer := &s.Peers[i]; slices.Contains(s.request.PreviousMemory.WireGuard.Keyed, peer.Address) {
			known = append(known, peer)
		} else {
			newcomers = append(newcomers, peer)
		}
	}
	for _, peer := range append(known, newcomers...) {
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

func (s *stage) decideRotation() {
	next := s.WireGuard.Own.NextKey
	for _, peer := range s.Peers {
		if peer.Keyed && !next.IsZero() && !peer.WireGuard.HoldsKey(next) {
			s.WireGuard.Unready = append(s.WireGuard.Unready, NameOf(peer))
		}
	}
	if unready := s.WireGuard.Unready; len(unready) > 0 {
		s.draft.Warn(draft.Issue{
			Code: draft.KeyRotating, Cause: "this host switches to its next key once these hold it: " + strings.Join(unready, ", "),
			Fix: "wait, or if they hold it by hand or are gone, run `hostnet rotate-key --now`",
		})
	}
}
