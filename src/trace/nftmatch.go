package trace

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// keyOf spells what an expression reads, as in "ip saddr" or "ct original proto-dst". It is empty for one that computes.
func keyOf(raw json.RawMessage) string {
	e := decode[struct {
		Payload *struct{ Protocol, Field string }
		Meta    *struct{ Key string }
		Ct      *struct{ Key, Dir string }
		Fib     *struct {
			Result string
			Flags  []string
		}
	}](raw)
	switch {
	case e.Payload != nil:
		return rules.Text(e.Payload.Protocol, e.Payload.Field)
	case e.Meta != nil:
		return e.Meta.Key
	case e.Ct != nil:
		return rules.Text("ct", e.Ct.Dir, e.Ct.Key)
	case e.Fib != nil:
		return rules.Text("fib", strings.Join(e.Fib.Flags, " . "), e.Fib.Result)
	}
	return ""
}

func nativeMatch(left json.RawMessage, op string, right json.RawMessage) condition {
	key := keyOf(left)
	items := decode[struct{ Set []json.RawMessage }](right).Set
	if items == nil {
		items = decode[[]json.RawMessage](right)
	}
	if items == nil {
		items = []json.RawMessage{right}
	}
	var conditions []condition
	for _, item := range items {
		conditions = append(conditions, equals(key, item))
	}
	matches := anyOf(conditions)
	if op == "!=" {
		matches = matches.negated()
	} else if op != "==" && op != "in" {
		matches = always(maybe)
	}
	header, _, _ := strings.Cut(key, " ")
	return allOf([]condition{hasHeader(header), matches})
}

// hasHeader is what reading a field implies, whichever way it is compared.
func hasHeader(header string) condition {
	switch header {
	case "ip":
		return func(p *packet) truth { return truthOf(p.Family() == rules.IPv4) }
	case "ip6":
		return func(p *packet) truth { return truthOf(p.Family() == rules.IPv6) }
	case "tcp", "udp", "icmp", "icmpv6", "igmp", "sctp", "dccp", "esp", "ah", "gre":
		return hasProtocol(header)
	}
	return always(yes)
}

var (
	addressKeys = map[string]endpoint{
		"ip saddr": source, "ip6 saddr": source, "ip daddr": destination, "ip6 daddr": destination,
		"ct original ip saddr": client, "ct original ip6 saddr": client, "ct original ip daddr": original, "ct original ip6 daddr": original,
	}
	portKeys = map[string]endpoint{
		"tcp sport": source, "udp sport": source, "th sport": source, "tcp dport": destination, "udp dport": destination, "th dport": destination,
		"ct original proto-dst": original,
	}
)

func equals(key string, item json.RawMessage) condition {
	word := decode[string](item)
	if end, is := addressKeys[key]; is {
		value := decode[struct {
			Prefix *struct {
				Addr string
				Len  int
			}
			Range []string
		}](item)
		if len(value.Range) == 2 {
			return addressBetween(end, value.Range[0], value.Range[1])
		} else if value.Prefix != nil {
			word = fmt.Sprint(value.Prefix.Addr, "/", value.Prefix.Len)
		}
		return addressIn(end, word)
	}
	if ports, ok := nativePorts(item); ok && portKeys[key] != nil {
		return portIn(portKeys[key], ports)
	}
	if key == "ip version" || key == "ip6 version" {
		return always(yes) // as the header implies
	}
	if word == "" || strings.HasPrefix(word, "@") {
		return always(maybe)
	}
	switch key {
	case "iifname", "iif":
		return func(p *packet) truth { return matchesLink(word, "*", p.in.Link) }
	case "oifname", "oif":
		return func(p *packet) truth { return matchesLink(word, "*", p.out.Link) }
	case "l4proto", "ip protocol", "ip6 nexthdr":
		return hasProtocol(word)
	case "nfproto":
		return func(p *packet) truth { return truthOf(strings.EqualFold(word, string(p.Family()))) }
	case "ct state", "ct status":
		return func(p *packet) truth { return p.hasState(word) }
	case "ct direction":
		return func(p *packet) truth { return truthOf(p.reply == (word == "reply")) }
	case "fib daddr type":
		return func(p *packet) truth { return p.hasType(p.destination().Addr(), word) }
	case "pkttype":
		return always(truthOf(slices.Contains([]string{"host", "unicast"}, word)))
	}
	return always(maybe)
}

func nativePorts(item json.RawMessage) (spec.Ports, bool) {
	if span := decode[struct{ Range []uint16 }](item).Range; len(span) == 2 {
		return spec.Ports{First: span[0], Last: span[1]}, span[1] != 0
	}
	port := decode[uint16](item)
	return spec.Port(port), port != 0
}
