package trace

import (
	"fmt"

	"lxd-hostnet/src/spec"
)

// remedy spells an accept at the head of a chain, for the packet that it drops and no wider than that takes.
func (b base) remedy(p *packet) string {
	pick := func(iptables, nft string) string {
		if b.table.Native {
			return nft
		}
		return iptables
	}
	link := func(name string) string { return spec.ShellWord(pick(name, `"`+name+`"`)) }
	accepting := func(match string) string {
		return fmt.Sprintf(pick("%s -I %s %s -j ACCEPT", "nft insert rule %s %s %s accept"), b.table.Name, spec.ShellWord(b.chain), match)
	}
	between := func(in, out Side) string {
		return fmt.Sprintf(pick("-i %s -o %s", "iifname %s oifname %s"), link(in.Link), link(out.Link))
	}
	answers := pick("-m conntrack --ctstate ESTABLISHED,RELATED", "ct state established,related")
	translated := pick("-m conntrack --ctstate DNAT", "ct status dnat")
	var match string
	switch {
	case p.Translated() && p.hook == Forward:
		// Naming the target's link leaves out other people's DNAT, such as Docker's.
		return accepting(pick("-o ", "oifname ")+link(p.To.Link)+" "+translated) + " && " + accepting(pick("-i ", "iifname ")+link(p.To.Link)+" "+translated)
	case p.Translated() && p.tracked() && !p.beforeDNAT():
		match = translated
	case p.established && p.tracked():
		match = answers
	case p.hook == Forward && p.in.Link != p.out.Link:
		return accepting(between(p.in, p.out)) + " && " + accepting(between(p.out, p.in)+" "+answers)
	case p.hook == Forward:
		match = between(p.in, p.out)
	case p.reply:
		match = fmt.Sprintf(pick("-p %s --sport %d", "%s sport %d"), p.Protocol, p.source().Port())
	case p.hook == Input || p.hook == Prerouting:
		match = fmt.Sprintf(pick("-i %s -p %s --dport %d", "iifname %s %s dport %d"), link(p.in.Link), p.Protocol, p.destination().Port())
	default:
		match = fmt.Sprintf(pick("-o %s -p %s --dport %d", "oifname %s %s dport %d"), link(p.out.Link), p.Protocol, p.destination().Port())
	}
	return accepting(match)
}
