// Package trace follows a connection through the host's firewalls, on paper. It is pure.
package trace

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// Hook is a place at which the kernel shows a packet to the firewalls.
type Hook string

// The hooks, as nftables names them.
const (
	Prerouting  Hook = "prerouting"
	Input       Hook = "input"
	Forward     Hook = "forward"
	Output      Hook = "output"
	Postrouting Hook = "postrouting"
)

// The priorities at which the kernel tracks a packet, and translates its destination.
const (
	trackingPriority = -200
	dnatPriority     = -100
)

// Side is a link, with the port if a frame crosses a bridge that shows its frames to the firewalls.
// The zero value is the host itself.
type Side struct{ Link, Port string }

// Connection is one attempt to connect, and the links that it takes.
type Connection struct {
	Protocol spec.Protocol
	Client   netip.AddrPort
	Dialled  netip.AddrPort
	Server   netip.AddrPort // differs from Dialled under DNAT
	From, To Side
	// Bridged means that it is switched from port to port, not routed.
	Bridged bool
	// Scope is the traffic that it is a sample of. Only a remedy depends on that.
	Scope Scope
}

// Scope says how the traffic of one kind differs from its sample. The zero value is any client, to the sample's server and port.
type Scope struct {
	Clients netip.Prefix
	Ports   spec.Ports // the server's
	// AnyServer means any address and port beyond the link that it leaves by. It needs Clients.
	AnyServer bool
}

// Links sorts the host's links that have addresses, for a firewall whose remedies name zones.
type Links struct {
	// Private is LXD's bridges, which only instances are on.
	Private, Others []string
	// Bridged is the NIC that is, or is to be, a port of the mode's bridge.
	Bridged string
}

// Family is its IP version.
func (c Connection) Family() rules.Family { return rules.FamilyOf(c.Dialled.Addr()) }

// Translated reports whether DNAT sends it elsewhere.
func (c Connection) Translated() bool { return c.Dialled != c.Server }

// Firewall is every table of the host.
type Firewall struct {
	bases []base
	local []netip.Addr
	sets  map[string]rules.Set
	links Links
	span  *Span // nil unless someone measures it
}

// New joins iptables' tables, of both backends, to native ones. Local is the host's addresses; a set that is not among sets is a doubt.
func New(dump rules.Dump, native []*Table, sets []rules.Set, local []netip.Addr) *Firewall {
	f := &Firewall{local: local, sets: map[string]rules.Set{}}
	for _, set := range sets {
		f.sets[set.Name] = set
	}
	for _, table := range append(fromIPTables(dump), native...) {
		f.bases = append(f.bases, table.bases...)
	}
	slices.SortStableFunc(f.bases, func(a, b base) int { return cmp.Compare(a.priority, b.priority) })
	return f
}

// WithLinks tells f of the host's links, and returns it. Without them it takes no link for private.
func (f *Firewall) WithLinks(links Links) *Firewall {
	f.links = links
	return f
}

// Drops reports whether any rule or policy drops anything.
func (f *Firewall) Drops() bool {
	return slices.ContainsFunc(f.bases, func(b base) bool { return b.drops || b.table.has(drop) })
}

// Verdict is what the filters do with a connection.
type Verdict struct {
	Dropped bool
	// Rule is the one that drops it or, if none does, each that accepted it.
	Rule     Place
	Accepted []Place
	// Doubt is a rule that we can't evaluate, and that could change the verdict.
	Doubt *Place
	// Reply means that it is the answer that is dropped.
	Reply bool
	// Remedy is a command that lets such connections past Rule. It is empty if there is Advice instead.
	Remedy string
	// Firewalld is the parts of a Remedy that change firewalld's permanent configuration. ReloadFirewalld follows them.
	Firewalld []string
	// Advice says what to do where no command would both work and be narrow.
	Advice string
}

// Filter judges a connection's first packet, the answer, and what follows.
func (f *Firewall) Filter(c Connection) Verdict {
	var verdict Verdict
	for _, first := range []packet{{Connection: c}, {Connection: c, reply: true, established: true}, {Connection: c, established: true}} {
		for _, p := range first.journey() {
			for _, b := range f.bases {
				if b.nat || !b.sees(p) {
					continue
				}
				p.priority, p.firewall = b.priority, f
				end := b.walk(&p)
				switch {
				case end.kind == drop && end.doubt == nil:
					return b.dropped(&p, end)
				case end.kind == drop && !verdict.Dropped:
					verdict = b.dropped(&p, end)
				case !verdict.Dropped:
					if verdict.Doubt = cmp.Or(verdict.Doubt, end.doubt); !p.established && end.place.Rule != "" {
						verdict.Accepted = append(verdict.Accepted, end.place)
					}
				}
			}
		}
	}
	return verdict
}

// Translation is what the NAT chains of one hook do with a connection.
type Translation struct {
	// Rule is nil if none translates it.
	Rule *Place
	// To has no address for a redirect or a masquerade, which take one of the host's.
	To   netip.Addr
	Port uint16
	// Redirect means that it takes the address of the link that it came by.
	Redirect bool
	Doubt    *Place
}

// Translate asks the NAT chains of a hook. The first that translates has the last word.
func (f *Firewall) Translate(hook Hook, c Connection) (t Translation) {
	for _, p := range (packet{Connection: c, firewall: f}).journey() {
		for _, b := range f.bases {
			if !b.nat || p.hook != hook || !b.sees(p) {
				continue
			}
			p.priority = b.priority
			end := b.walk(&p)
			if t.Doubt = cmp.Or(t.Doubt, end.doubt); end.kind == translate {
				t.Rule = &end.place
				t.To, t.Port = end.to(&p)
				t.Redirect = !t.To.IsValid() && !strings.Contains(end.place.Rule, "-j DNAT") && !strings.Contains(end.place.Rule, "dnat ")
				return t
			}
		}
	}
	return t
}

// AnyClientPort stands for whichever a client picks.
const AnyClientPort = 49152

// Stranger stands for any machine beyond the gateway. No packet is ever sent to it. It is
// an ordinary global address, since many firewalls drop those kept for documentation.
func Stranger(family rules.Family) netip.Addr {
	if family == rules.IPv4 {
		return netip.MustParseAddr("11.22.33.44")
	}
	return netip.MustParseAddr("2a00:1122:3344::1")
}
