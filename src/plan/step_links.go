package plan

import (
	"fmt"
	"net/netip"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

// Install puts our services in place, since a change to links relies on them to be undone at boot.
type Install struct{}

func (Install) String() string { return "install hostnet's services" }

// Risk implements Step.
func (Install) Risk() Risk { return Harmless }

// WriteFile gives a file this content, or removes it if that is nil.
type WriteFile struct {
	Path    string         `json:"path"`
	Content *facts.Content `json:"content"`
}

func (s WriteFile) String() string {
	if s.Content == nil {
		return "remove " + s.Path
	}
	return "write " + s.Path
}

// Risk implements Step.
func (WriteFile) Risk() Risk { return Uplink }

// Generate has netplan write networkd's files. networkd does not read them by itself.
type Generate struct{}

func (Generate) String() string { return "run netplan generate" }

// Risk implements Step.
func (Generate) Risk() Risk { return Uplink }

// CreateBridge makes a bridge that is like the NIC, and ready to carry its traffic.
type CreateBridge struct {
	Name string          `json:"name"`
	Kind spec.BridgeKind `json:"kind"`
	NIC  string          `json:"nic"`
	MAC  string          `json:"mac"`
	MTU  int             `json:"mtu"`
}

func (s CreateBridge) String() string {
	return fmt.Sprintf("create the %s bridge %s, with the MAC, MTU and sysctls of %s", s.Kind, s.Name, s.NIC)
}

// Risk implements Step.
func (CreateBridge) Risk() Risk { return Uplink }

// FixMTU stops a bridge from taking the MTU of its smallest port.
type FixMTU struct {
	Bridge string `json:"bridge"`
	MTU    int    `json:"mtu"`
}

func (s FixMTU) String() string { return fmt.Sprintf("fix the MTU of %s at %d", s.Bridge, s.MTU) }

// Risk implements Step.
func (FixMTU) Risk() Risk { return Harmless }

// DeleteBridge removes our bridge.
type DeleteBridge struct {
	Name string          `json:"name"`
	Kind spec.BridgeKind `json:"kind"`
}

func (s DeleteBridge) String() string { return "delete the bridge " + s.Name }

// Risk implements Step.
func (DeleteBridge) Risk() Risk { return Uplink }

// PauseNetworkd keeps networkd from reacting to a move.
type PauseNetworkd struct{}

func (PauseNetworkd) String() string { return "pause systemd-networkd" }

// Risk implements Step.
func (PauseNetworkd) Risk() Risk { return Uplink }

// HandOver starts networkd afresh, and has it adopt what the links have.
type HandOver struct {
	// Link has these Addresses, whose metrics must stay as they are.
	Link      string          `json:"link"`
	Addresses []facts.Address `json:"addresses"`
}

func (HandOver) String() string { return "hand the links over to systemd-networkd" }

// Risk implements Step.
func (HandOver) Risk() Risk { return Uplink }

// MoveUplink puts a NIC in a bridge or takes it out, and gives the addresses and routes to whichever then faces the network.
type MoveUplink struct {
	NIC    string          `json:"nic"`
	Bridge string          `json:"bridge"`
	Kind   spec.BridgeKind `json:"kind"`
	Join   bool            `json:"join"`
	Layer3 facts.Layer3    `json:"layer3"`
}

// Ends returns the link that has the addresses before the move, and the one that has them after.
func (s MoveUplink) Ends() (from, to string) {
	if s.Join {
		return s.NIC, s.Bridge
	}
	return s.Bridge, s.NIC
}

func (s MoveUplink) reversed() MoveUplink {
	s.Join = !s.Join
	return s
}

func (s MoveUplink) String() string {
	from, to := s.Ends()
	return fmt.Sprintf("move the addresses and routes of %s to %s", from, to)
}

// Risk implements Step.
func (MoveUplink) Risk() Risk { return Uplink }

// Prove waits until the network is as it was before a change. It changes nothing.
type Prove struct {
	// From had Layer3 and Manager before, and To must have them now. All are zero if nothing moved.
	From    string        `json:"from,omitempty"`
	To      string        `json:"to,omitempty"`
	Layer3  facts.Layer3  `json:"layer3,omitzero"`
	Manager facts.Manager `json:"manager,omitzero"`
	Probes  []Probe       `json:"probes,omitzero"`
	// Default means that From has the default route.
	Default bool `json:"default,omitzero"`
	// Final means that no other change to links follows.
	Final bool `json:"final,omitzero"`
}

func (Prove) String() string { return "check that the host is on the network as before" }

// Risk implements Step.
func (Prove) Risk() Risk { return Harmless }

// ProbeKind is a way to ask whether something answers.
type ProbeKind string

// The kinds of probe.
const (
	PingProbe ProbeKind = "gateway"
	HostProbe ProbeKind = "host"
	DNSProbe  ProbeKind = "DNS server"
	TCPProbe  ProbeKind = "service"
)

// Probe is something outside the host. If it answered before a change to links, it must answer after.
type Probe struct {
	Kind   ProbeKind
	Target netip.AddrPort // a link-local address has its link as the zone
	Link   string         // the one that it was learnt on, if any
}

func (p Probe) String() string {
	return fmt.Sprintf("the %s %s", p.Kind, strings.TrimSuffix(p.Target.String(), ":0"))
}

// After returns the probe as it must be once the move is made.
func (s Prove) After(probe Probe) Probe {
	if addr := probe.Target.Addr(); s.From != "" && addr.Zone() == s.From {
		probe.Target = netip.AddrPortFrom(addr.WithZone(s.To), probe.Target.Port())
	}
	return probe
}

// SetMacvlan makes the host's own macvlan link on Parent, or removes it if that is empty.
type SetMacvlan struct {
	Parent string `json:"parent"`
	// Restores means that a reboot or someone else removed a link that had been proven.
	Restores bool `json:"restores,omitempty"`
}

func (s SetMacvlan) String() string {
	if s.Parent == "" {
		return "delete " + spec.MacvlanLink
	}
	return fmt.Sprintf("create %s on %s, for the host to reach macvlan instances", spec.MacvlanLink, s.Parent)
}

// Risk implements Step.
func (s SetMacvlan) Risk() Risk {
	if s.Restores {
		return Harmless
	}
	return Uplink
}

// RouteMacvlan routes the macvlan instances, and only them, through the host's macvlan link.
type RouteMacvlan struct {
	Peers facts.MacvlanPeers `json:"peers"`
}

func (s RouteMacvlan) String() string {
	return fmt.Sprintf("route %s through %s", Count(len(s.Peers.Instances), "instance IP"), spec.MacvlanLink)
}

// Risk implements Step.
func (RouteMacvlan) Risk() Risk { return Harmless }

// SetSwitch turns a kernel setting on or off.
type SetSwitch struct {
	Switch facts.Switch `json:"switch"`
	On     bool         `json:"on"`
}

func (s SetSwitch) String() string {
	if s.On {
		return "turn on " + string(s.Switch)
	}
	return "turn off " + string(s.Switch)
}

// Risk implements Step.
func (SetSwitch) Risk() Risk { return Connections }

// LoadBridgeNetfilter loads br_netfilter, and leaves it off for every bridge that does not ask for it.
type LoadBridgeNetfilter struct{}

func (LoadBridgeNetfilter) String() string { return "load the br_netfilter module" }

// Risk implements Step.
func (LoadBridgeNetfilter) Risk() Risk { return Harmless }

// GuardTags drops frames to instances that hide behind two VLAN tags, which iptables never sees.
type GuardTags struct {
	On bool `json:"on"`
}

func (s GuardTags) String() string {
	if s.On {
		return "drop double-tagged frames to instances (the nftables table bridge hostnet)"
	}
	return "remove the nftables table bridge hostnet"
}

// Risk implements Step.
func (GuardTags) Risk() Risk { return Harmless }
