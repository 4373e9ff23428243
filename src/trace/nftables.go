package trace

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

var nativeFamilies = map[string][]rules.Family{"ip": {rules.IPv4}, "ip6": {rules.IPv6}, "inet": rules.Families}

// object is one of nft's statements or expressions, most of which have a single key.
type object map[string]json.RawMessage

var handled = regexp.MustCompile(`(?m)^\t\t(.*) # handle (\d+)$`)

// ReadNative takes a table as `nft --json` lists it and, for the words of its rules, as `nft --handle` does. The second may be empty.
func ReadNative(listed, worded string) (*Table, error) {
	var listing struct {
		Nftables []struct {
			Table *struct {
				Family, Name string
				Flags        json.RawMessage
			}
			Chain *struct {
				Family, Name, Type, Policy string
				Hook                       Hook
				Prio                       int
			}
			Rule *struct {
				Chain  string
				Handle int
				Expr   []json.RawMessage
			}
		}
	}
	if err := json.Unmarshal([]byte(listed), &listing); err != nil {
		return nil, err
	}
	words := map[string]string{}
	for _, match := range handled.FindAllStringSubmatch(worded, -1) {
		words[match[2]] = match[1]
	}
	table, dormant := &Table{Native: true, chains: map[string][]rule{}}, false
	for _, item := range listing.Nftables {
		if t := item.Table; t != nil {
			table.Name, dormant = t.Family+" "+spec.ShellWord(t.Name), strings.Contains(string(t.Flags), "dormant")
			table.owned = strings.Contains(string(t.Flags), "owner")
		}
		if c := item.Chain; c != nil && c.Hook != "" && !dormant {
			table.bases = append(table.bases, base{table, c.Name, c.Hook, c.Prio, nativeFamilies[c.Family], c.Type == "nat", c.Policy == "drop"})
		}
		if r := item.Rule; r != nil {
			text := cmp.Or(words[strconv.Itoa(r.Handle)], fmt.Sprint("handle ", r.Handle))
			table.chains[r.Chain] = append(table.chains[r.Chain], nativeRules(text, r.Expr)...)
		}
	}
	return table, nil
}

// decode gives the zero value for JSON of another shape.
func decode[T any](raw json.RawMessage) (value T) {
	_ = json.Unmarshal(raw, &value)
	return value
}

// The statements after which a packet goes on, and looks the same to us.
var harmlessStatements = []string{"counter", "log", "mangle", "set", "flow", "ct helper"}

var nativeVerdicts = map[string]actionKind{
	"accept": accept, "drop": drop, "reject": drop, "return": leave, "jump": jump, "goto": goTo, "continue": proceed,
	"dnat": translate, "snat": translate, "masquerade": translate, "redirect": translate,
}

// nativeRules gives one rule, or one for each entry of a verdict map.
func nativeRules(text string, statements []json.RawMessage) []rule {
	var conditions []condition
	for _, raw := range statements {
		for name, body := range decode[object](raw) {
			_, isVerdict := nativeVerdicts[name]
			switch {
			case isVerdict:
				return []rule{nativeVerdict(text, conditions, decode[object](raw))}
			case name == "vmap":
				return verdictMap(text, conditions, body)
			case name == "match":
				match := decode[struct {
					Op          string
					Left, Right json.RawMessage
				}](body)
				conditions = append(conditions, nativeMatch(match.Left, match.Op, match.Right))
			case name == "limit" || name == "quota" || name == "meter" || name == "ct count":
				conditions = append(conditions, always(maybe))
			case !slices.Contains(harmlessStatements, name):
				return []rule{{text: text, kind: drop, matches: allOf(append(conditions, always(maybe)))}}
			}
		}
	}
	return []rule{{text: text}}
}

func nativeVerdict(text string, conditions []condition, verdict object) rule {
	r := rule{text: text}
	for name, body := range verdict {
		r.kind, r.chain = nativeVerdicts[name], decode[struct{ Target string }](body).Target
		if r.kind == translate {
			r.to = nativeEndpoint(decode[object](body))
		}
	}
	if r.kind == translate && r.to == nil {
		conditions = append(slices.Clone(conditions), always(maybe))
	}
	r.matches = allOf(conditions)
	return r
}

// nativeEndpoint gives nil for a target that a map picks.
func nativeEndpoint(to object) func(*packet) (netip.Addr, uint16) {
	if keyOf(to["addr"]) == "ip saddr" {
		return func(p *packet) (netip.Addr, uint16) { return p.Client.Addr(), p.Dialled.Port() }
	}
	text := decode[string](to["addr"])
	if to["addr"] != nil && text == "" {
		return nil
	} else if text != "" {
		text = "[" + text + "]"
	}
	if ports, ok := nativePorts(to["port"]); ok {
		text += ":" + ports.String()
	} else if to["port"] != nil {
		return nil
	}
	return parseEndpoint(text)
}

func verdictMap(text string, conditions []condition, body json.RawMessage) []rule {
	vmap := decode[struct{ Key, Data json.RawMessage }](body)
	entries := decode[struct{ Set [][2]json.RawMessage }](vmap.Data).Set
	if entries == nil { // a named map, whose entries we don't read
		doubtful := allOf(append(conditions, always(maybe)))
		return []rule{{text: text, kind: accept, matches: doubtful}, {text: text, kind: drop, matches: doubtful}}
	}
	var expanded []rule
	for _, entry := range entries {
		expanded = append(expanded, nativeVerdict(text, append(slices.Clone(conditions), nativeMatch(vmap.Key, "==", entry[0])), decode[object](entry[1])))
	}
	return expanded
}
