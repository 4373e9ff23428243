// Package facts is the host as data: what was read from it at one moment.
package facts

import (
	"net/netip"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// Need says which of the costly facts to read.
type Need struct {
	LXD bool
	// Silence is why LXD is not asked, if it failed a moment ago.
	Silence error
	Setup   bool
	Mesh    bool
	Paths   []Path
	Detail  bool // open connections, and the names of the programs that hold ports
}

// Facts is one reading of the host.
type Facts struct {
	BootID string
	Network
	Firewall  Firewall
	Listeners []Listener
	Ephemeral spec.Ports // the ports that the kernel hands to outgoing sockets
	Flows     []Flow
	LXD       *LXD // nil if it was not asked, or did not answer
	LXDError  error
	Setup     *Setup // nil unless it was asked for
	Mesh      *Mesh  // likewise
}

// Firewall is the packet filter.
type Firewall struct {
	Rules rules.Dump
	Sets  []rules.Set // ours only
	// Unusable says why a family's rules can't be read or loaded.
	Unusable map[rules.Family]error
	// DropsTables is whether an unused table can be deleted, which takes nftables.
	DropsTables bool
	TagGuard    TagGuard
}

// TagGuard is the state of our nftables table for double-tagged frames.
type TagGuard int

// Its states.
const (
	TagGuardAbsent TagGuard = iota
	TagGuardIntact
	TagGuardDamaged
	TagGuardImpossible // there is no nft command
)

// Listener is a socket on which the host serves.
type Listener struct {
	spec.Listen
	Program string // empty unless Need.Detail asked for it, or LXD is silent
}

// Flow is a connection that the kernel tracks.
type Flow struct {
	Protocol spec.Protocol  `json:"protocol"`
	Client   netip.AddrPort `json:"client"`
	Dialled  netip.AddrPort `json:"dialled"`
	Server   netip.AddrPort `json:"server"` // differs from Dialled under DNAT
	Open     bool           `json:"-"`
}

// Translated reports whether DNAT sent the flow elsewhere.
func (f Flow) Translated() bool { return f.Dialled != f.Server }
