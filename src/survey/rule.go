package survey

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/trace"
)

// Rule is a rule of iptables' nat table that is not ours.
type Rule struct {
	rules.Rule
	Table rules.TableID
	Chain string
}

func natRules(dump rules.Dump) (found []Rule) {
	for _, id := range dump.IDs() {
		for _, chain := range slices.Sorted(maps.Keys(dump[id].Chains)) {
			if id.Name != rules.NAT || strings.HasPrefix(chain, string(rules.Host)) {
				continue
			}
			for _, rule := range dump[id].Chains[chain] {
				found = append(found, Rule{rule, id, chain})
			}
		}
	}
	return found
}

// Rules lists those that have one of these targets, other than LXD's.
func Rules(dump rules.Dump, targets ...string) []Rule {
	return slices.DeleteFunc(natRules(dump), func(r Rule) bool { return !slices.Contains(targets, r.Target()) || r.byLXD() })
}

func (r Rule) byLXD() bool {
	comment, _ := r.Option("--comment")
	return strings.HasPrefix(comment, "generated for LXD")
}

// NativeRules lists the rules of nftables' own tables, other than LXD's, that send connections elsewhere.
func NativeRules(firewall facts.Firewall) []trace.Place {
	var found []trace.Place
	for _, table := range firewall.Native {
		for _, place := range table.Translations() {
			words := strings.Fields(place.Rule)
			if table.Name != "inet lxd" && (slices.Contains(words, "dnat") || slices.Contains(words, "redirect")) {
				found = append(found, place)
			}
		}
	}
	return found
}

// Listens is the ports that it takes. It is empty unless it names them, and at most one address.
func (r Rule) Listens() []spec.Listen { return plan.TranslatedPorts(r.Table.Family, r.Rule) }

// To is where it sends them. The address is unset unless there is exactly one; ports is PORT[-PORT[/BASE]], or empty for the same.
func (r Rule) To() (addr netip.Addr, ports string) {
	text, _ := r.Option("--to-destination")
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return addr, ""
	}
	colon := strings.LastIndex(text, ":")
	addr, _ = netip.ParseAddr(strings.Trim(text[:max(colon, 0)], "[]"))
	return addr, text[colon+1:]
}

// keepsOrder reports whether successive ports lead to successive ports. A shifted range that is too short starts over.
func (r Rule) keepsOrder() bool {
	_, text := r.To()
	span, base, shifted := strings.Cut(text, "/")
	var ports spec.Ports
	if text == "" || ports.UnmarshalText([]byte(span)) != nil {
		return text == ""
	}
	taken := r.Listens()
	return len(taken) == 1 && taken[0].Ports.Len() <= ports.Len() && (!shifted || base == spec.Port(taken[0].Ports.First).String())
}

func (r Rule) String() string { return r.command("-A") }

func (r Rule) place() trace.Place {
	return trace.Place{Table: r.Table.Command() + " -t nat", Chain: r.Chain, Rule: r.Text}
}

func (r Rule) command(verb string) string {
	return shell(append([]string{r.Table.Command(), "-t", "nat", verb, r.Chain}, rules.Words(r.Text)...)...)
}

func shell(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = spec.ShellWord(word)
	}
	return strings.Join(quoted, " ")
}

// keepers names the programs that make and remove their own rules, by the start of their chains' names.
var keepers = map[string]string{
	"DOCKER": "Docker", "CNI-": "a container runtime", "NETAVARK": "Podman", "KUBE-": "Kubernetes", "cali-": "Calico",
	"LIBVIRT": "libvirt", "PRE_": "firewalld", "MINIUPNPD": "MiniUPnP",
}

// Keeper names the program whose rule it is, if it is a known one's.
func (r Rule) Keeper() string {
	for prefix, keeper := range keepers {
		if strings.HasPrefix(r.Chain, prefix) {
			return keeper
		}
	}
	return ""
}

func (s *survey) findRules() {
	for _, rule := range Rules(s.host.Firewall.Rules, "DNAT", "REDIRECT", "NETMAP") {
		o := &original{name: rule.String(), rule: &rule, retire: []string{rule.command("-D")}}
		o.leave(s.enterByRule(o))
		s.originals = append(s.originals, o)
	}
	for _, place := range NativeRules(s.host.Firewall) {
		s.originals = append(s.originals, &original{
			name:   fmt.Sprintf("nft rule %s %s %s", place.Table, place.Chain, place.Rule),
			whyNot: "native nftables rules are not imported; write an expose line for it, and delete it",
		})
	}
}

func (s *survey) enterByRule(o *original) (whyNot string) {
	target, ports := o.rule.To()
	listens := o.rule.Listens()
	_, bySourcePort := o.rule.Option("--sport")
	switch {
	case o.rule.Keeper() != "":
		return "it is " + o.rule.Keeper() + "'s, which makes and removes it"
	case o.rule.Target() != "DNAT" || !target.IsValid():
		return "it does not lead to one address of an instance"
	case len(listens) == 0 || listens[0].Protocol != spec.TCP && listens[0].Protocol != spec.UDP:
		return "a forward takes TCP or UDP ports that it names, on one of the host's addresses or all"
	case bySourcePort:
		return "a forward can't tell clients apart by their port"
	case strings.Contains(ports, "-") && !strings.Contains(ports, "/") && (len(listens) > 1 || listens[0].Ports.String() != ports):
		return "it lets the kernel pick any of the ports " + ports + ", and a forward goes port for port"
	}
	instance, whyNot := s.owner(target)
	for _, listen := range listens {
		o.entrances = append(o.entrances, entrance{listen: listen, instance: instance, target: target})
	}
	return whyNot
}
