package trace

import (
	"math"
	"net/netip"

	"go4.org/netipx"

	"lxd-hostnet/src/spec"
)

// Span is how far the answers about one connection hold for others, which lets a few questions cover every client and port.
type Span struct {
	// NextClient is the first address above the client's that a rule tells from it. It is unset if there is none.
	NextClient netip.Addr
	// Ports counts the ports, from the dialled one and the server's upwards, that no rule tells apart.
	Ports int

	clientTests int
}

// Measuring returns the same firewall, with a Span that narrows with each question put to it.
func (f *Firewall) Measuring() (*Firewall, *Span) {
	measuring := *f
	measuring.span = &Span{Ports: math.MaxUint16}
	return &measuring, measuring.span
}

// Split ends the span where the clients above this one enter or leave a range.
func (s *Span) Split(client netip.Addr, addresses netipx.IPRange) {
	edge := addresses.From()
	if !client.Less(edge) {
		edge = addresses.To().Next()
	}
	if edge.BitLen() == client.BitLen() && client.Less(edge) && (!s.NextClient.IsValid() || edge.Less(s.NextClient)) {
		s.NextClient = edge
	}
}

// allOf forgets the sources of a rule that fails for every client, such as one for another port.
func (s *Span) allOf(conditions []condition, p *packet) truth {
	t, next := yes, s.NextClient
	for _, c := range conditions {
		tests := s.clientTests
		one := c(p)
		if one == no && s.clientTests == tests {
			s.NextClient = next
			return no
		}
		t = min(t, one)
	}
	return t
}

func (p *packet) addressIn(addr netip.Addr, addresses netipx.IPRange) truth {
	if span := p.firewall.span; span != nil && addr == p.Client.Addr() {
		span.clientTests++
		span.Split(addr, addresses)
	}
	return truthOf(addresses.Contains(addr))
}

func (p *packet) portIn(end netip.AddrPort, ports spec.Ports) truth {
	if span, port := p.firewall.span, end.Port(); span != nil && end != p.Client {
		if port < ports.First {
			span.Ports = min(span.Ports, int(ports.First-port))
		} else if port <= ports.Last {
			span.Ports = min(span.Ports, int(ports.Last-port)+1)
		}
	}
	return truthOf(ports.Contains(end.Port()))
}
