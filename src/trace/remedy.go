package trace

import (
	"fmt"
	"strings"

	"lxd-hostnet/src/spec"
)

// dropped is the verdict on a packet that the chain drops, with the way to let it pass.
func (b base) dropped(p *packet, end ending) Verdict {
	verdict := Verdict{Dropped: true, Rule: end.place, Reply: p.reply, Doubt: end.doubt}
	switch {
	case b.table.isFirewalld():
		verdict.Firewalld, verdict.Advice = b.table.firewalldRemedy(p)
		verdict.Remedy = oneLine(verdict.Firewalld)
	case b.table.owned:
		verdict.Advice = "allow it in the program that owns the table " + b.table.Name + ", which nothing else may edit"
	default:
		verdict.Remedy = b.remedy(p, end.place)
	}
	return verdict
}

// remedy spells an accept at the head of a chain, for the packet that it drops and no wider than that takes.
func (b base) remedy(p *packet, by Place) string {
	if command, is := b.ufwRemedy(p, by); is {
		return command
	}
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

// ufwRemedy is for what ufw drops by default. Its own commands last, and keep to its other rules.
func (b base) ufwRemedy(p *packet, by Place) (command string, is bool) {
	enabled := b.table.Holds("ufw-before-input") || b.table.Holds("ufw6-before-input")
	byDefault := by.Rule == "" || strings.Contains(by.Chain, "-skip-to-policy-") || strings.Contains(by.Chain, "-reject-")
	switch to := p.destination(); {
	case !enabled || !byDefault || p.established:
	case p.hook == Input:
		return spec.Shell("ufw allow in on %s to any port %s proto %s", p.in.Link, to.Port(), p.Protocol), true
	case p.hook == Forward && p.Translated():
		return spec.Shell("ufw route allow out on %s to %s port %s proto %s", p.out.Link, to.Addr(), to.Port(), p.Protocol), true
	case p.hook == Forward:
		return spec.Shell("ufw route allow in on %s out on %s", p.in.Link, p.out.Link), true
	}
	return "", false
}
