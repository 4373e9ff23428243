package trace

import (
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go4.org/netipx"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

var tablePriorities = map[rules.TableName]int{"raw": -300, rules.Mangle: -150, rules.NAT: dnatPriority, rules.Filter: 0, "security": 50}

func fromIPTables(dump rules.Dump) []*Table {
	var tables []*Table
	for _, id := range dump.IDs() {
		listing := dump[id]
		table := &Table{Name: id.Command() + " -t " + string(id.Name), chains: map[string][]rule{}}
		for name, chain := range listing.Chains {
			for _, r := range chain {
				table.chains[name] = append(table.chains[name], parseRule(r.Text, listing))
			}
		}
		for _, name := range slices.Sorted(maps.Keys(listing.Policies)) {
			b := base{
				table: table, chain: name, hook: Hook(strings.ToLower(name)), priority: tablePriorities[id.Name],
				families: []rules.Family{id.Family}, nat: id.Name == rules.NAT, drops: listing.Policies[name] == "DROP",
			}
			if b.nat && (b.hook == Input || b.hook == Postrouting) {
				b.priority = -dnatPriority
			}
			table.bases = append(table.bases, b)
		}
		tables = append(tables, table)
	}
	return tables
}

// The modules whose options we know, or may pass over. Any other can match or not, even with no option.
var knownModules = []string{"tcp", "udp", "multiport", "conntrack", "state", "comment", "addrtype", "physdev", "set", "iprange", "rt"}

// The targets after which a packet goes on, and looks the same to us.
var harmlessTargets = []string{"", "LOG", "NFLOG", "MARK", "CONNMARK", "TCPMSS", "CHECKSUM", "DSCP", "TOS", "TTL", "HL", "CLASSIFY", "TRACE", "AUDIT", "SET"}

func parseRule(text string, listing *rules.Listing) rule {
	options := rules.Options(text)
	r := rule{text: text}
	var conditions []condition
	var target string
	for i, option := range options {
		if option.Name == "-j" || option.Name == "-g" {
			target = option.Value()
			r.kind, r.chain, r.to = parseTarget(option, options[i+1:], listing)
			break
		}
		matches := parseMatch(option)
		if option.Negated {
			matches = matches.negated()
		}
		conditions = append(conditions, matches)
	}
	if r.kind == proceed && !slices.Contains(harmlessTargets, target) {
		r.kind, conditions = drop, append(conditions, always(maybe)) // such as a queue to a program
	} else if r.kind == translate && r.to == nil {
		conditions = append(conditions, always(maybe))
	}
	r.matches = allOf(conditions)
	return r
}

func parseTarget(target rules.Option, options []rules.Option, listing *rules.Listing) (actionKind, string, func(*packet) (netip.Addr, uint16)) {
	name := target.Value()
	if _, isChain := listing.Chains[name]; isChain && target.Name == "-g" {
		return goTo, name, nil
	} else if isChain {
		return jump, name, nil
	}
	switch name {
	case "ACCEPT":
		return accept, "", nil
	case "DROP", "REJECT":
		return drop, "", nil
	case "RETURN":
		return leave, "", nil
	case "DNAT", "SNAT", "REDIRECT", "MASQUERADE":
		var to string
		if at := slices.IndexFunc(options, func(o rules.Option) bool { return strings.HasPrefix(o.Name, "--to-") }); at >= 0 {
			if to = options[at].Value(); options[at].Name == "--to-ports" {
				to = ":" + to
			}
		}
		return translate, "", parseEndpoint(to)
	}
	return proceed, "", nil
}

// parseEndpoint reads [ADDRESS][:PORT[-PORT[/BASE]]]. It gives nil where the kernel has a choice of addresses.
func parseEndpoint(text string) func(*packet) (netip.Addr, uint16) {
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if colon := strings.LastIndex(text, ":"); err == nil || text == "" {
		return func(p *packet) (netip.Addr, uint16) { return addr, p.Dialled.Port() }
	} else if colon >= 0 {
		portText, baseText, shifted := strings.Cut(text[colon+1:], "/")
		base, _ := strconv.ParseUint(baseText, 10, 16)
		ports, ok := parsePorts(strings.Replace(portText, "-", ":", 1))
		if addr, err = netip.ParseAddr(strings.Trim(text[:colon], "[]")); ok && (err == nil || colon == 0) {
			return func(p *packet) (netip.Addr, uint16) {
				switch port := p.Dialled.Port(); {
				case shifted:
					return addr, ports.First + uint16(int(port-uint16(base))%ports.Len())
				case ports.Contains(port):
					return addr, port
				}
				return addr, ports.First
			}
		}
	}
	return nil
}

// TargetPort is where DNAT with this --to-destination sends an original port. It is 0 if that can't be told.
func TargetPort(destination string, original uint16) (port uint16) {
	if to := parseEndpoint(destination); to != nil {
		_, port = to(&packet{Connection: Connection{Dialled: netip.AddrPortFrom(netip.Addr{}, original)}})
	}
	return port
}

func parsePorts(text string) (spec.Ports, bool) {
	firstText, lastText, isRange := strings.Cut(text, ":")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	return spec.Ports{First: uint16(first), Last: uint16(last)}, firstErr == nil && lastErr == nil && first <= last
}

var (
	addressOptions = map[string]endpoint{
		"-s": source, "-d": destination, "--src-range": source, "--dst-range": destination,
		"--ctorigsrc": client, "--ctorigdst": original, "--ctreplsrc": server,
	}
	portOptions = map[string]endpoint{
		"--sport": source, "--sports": source, "--dport": destination, "--dports": destination,
		"--ctorigdstport": original, "--ctreplsrcport": server,
	}
	linkOptions = map[string]func(*packet) string{
		"-i": func(p *packet) string { return p.in.Link }, "-o": func(p *packet) string { return p.out.Link },
		"--physdev-in": func(p *packet) string { return p.in.Port }, "--physdev-out": func(p *packet) string { return p.out.Port },
	}
)

func parseMatch(option rules.Option) condition {
	value := option.Value()
	each := func(one func(item string) condition) condition {
		var conditions []condition
		for item := range strings.SplitSeq(value, ",") {
			conditions = append(conditions, one(item))
		}
		return anyOf(conditions)
	}
	if end, is := addressOptions[option.Name]; is {
		first, last, isRange := strings.Cut(value, "-")
		if isRange {
			return addressBetween(end, first, last)
		}
		return addressIn(end, value)
	}
	if end, is := portOptions[option.Name]; is {
		return each(func(item string) condition {
			if ports, ok := parsePorts(item); ok {
				return portIn(end, ports)
			}
			return always(maybe)
		})
	}
	if link, is := linkOptions[option.Name]; is {
		return func(p *packet) truth { return matchesLink(value, "+", link(p)) }
	}
	switch option.Name {
	case "-m":
		return always(max(maybe, truthOf(slices.Contains(knownModules, value))))
	case "--comment":
		return always(yes)
	case "-f", "--rt-type":
		return always(no)
	case "-p", "--ctproto":
		return hasProtocol(value)
	case "--ctstate", "--state":
		return each(func(item string) condition { return func(p *packet) truth { return p.hasState(item) } })
	case "--ctdir":
		return func(p *packet) truth { return truthOf(p.tracked() && p.reply == (value == "REPLY")) }
	case "--src-type":
		return each(func(item string) condition {
			return func(p *packet) truth { return p.hasType(p.source().Addr(), item) }
		})
	case "--dst-type":
		return each(func(item string) condition {
			return func(p *packet) truth { return p.hasType(p.destination().Addr(), item) }
		})
	case "--physdev-is-bridged":
		return func(p *packet) truth { return truthOf(p.out.Port != "") }
	case "--match-set":
		return inSet(option.Values)
	}
	return always(maybe)
}

func inSet(values []string) condition {
	end, known := map[string]endpoint{"src": source, "dst": destination}[strings.Join(values[min(1, len(values)):], " ")]
	if !known {
		return always(maybe)
	}
	return func(p *packet) truth {
		set, listed := p.firewall.sets[values[0]]
		if !listed {
			return maybe
		}
		return truthOf(slices.ContainsFunc(set.Members, func(member netip.Prefix) bool {
			return p.addressIn(end(p).Addr(), netipx.RangeOfPrefix(member)) == yes
		}))
	}
}
