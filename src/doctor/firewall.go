package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/trace"
)

const (
	dnsPort   = 53
	dhcpPort  = 67
	httpsPort = 443
)

// outbound is a connection from an instance on the bridge to the internet.
func (e *exam) outbound(bridge ownBridge, family rules.Family) (c trace.Connection, possible bool) {
	gateway := bridge.gateway(family)
	return connection(spec.TCP, gateway.Next(), trace.Stranger(family), httpsPort, bridge.Name, e.DefaultLink), gateway.IsValid() && e.hasWayOut(family)
}

func (e *exam) checkMasquerades() {
	if len(e.Firewall.Unread)+len(e.Firewall.Unusable) > 0 {
		unread := slices.Clone(e.Firewall.Unread)
		for _, family := range slices.Sorted(maps.Keys(e.Firewall.Unusable)) {
			unread = append(unread, e.Firewall.Unusable[family].Error())
		}
		e.skip("LXD's own rules, and those that can't be read: %s", strings.Join(unread, "; "))
		return
	}
	var evidence []string
	for _, bridge := range e.usedBridges() {
		for _, family := range e.Families {
			c, possible := e.outbound(bridge, family)
			if !possible || !slices.Contains(bridge.NAT, family) {
				continue
			}
			if t := e.firewall.Translate(trace.Postrouting, c); t.Rule == nil && t.Doubt == nil {
				evidence = append(evidence, fmt.Sprintf("%s is set to do NAT for %s, and no rule masquerades what leaves it by %s", bridge.Name, family, e.DefaultLink))
			}
		}
	}
	if len(evidence) > 0 {
		e.find(LXDRulesGone, "LXD's own firewall rules are gone, so instances get no answers from outside", evidence,
			e.restartLXD().note("Instances keep running. The usual cause is `flush ruleset` in /etc/nftables.conf, which runs whenever nftables.service starts or reloads."))
	}
}

// checkBackends finds foreign rules that the iptables command does not show, and that the kernel runs all the same.
func (e *exam) checkBackends() {
	var evidence, commands []string
	for _, id := range e.Firewall.Rules.IDs() {
		if id.Backend == "" || e.Firewall.Rules.UnusedBut(id, rules.Host) {
			continue
		}
		listing, hidden, shown := e.Firewall.Rules[id], id.Command(), rules.TableID{Family: id.Family}.Command()
		// A policy that accepts is not carried over, since it would replace one that drops.
		saved := fmt.Sprintf("/root/%s-%s.rules", hidden, id.Name)
		move := []string{fmt.Sprintf("%s-save -t %s > %s", hidden, id.Name, saved), fmt.Sprintf("grep -v '^:.* ACCEPT ' %s | %s-restore --noflush", saved, shown)}
		count := 0
		for _, chain := range slices.Sorted(maps.Keys(listing.Chains)) {
			if count += len(listing.Chains[chain]); listing.Policies[chain] == "DROP" {
				evidence = append(evidence, fmt.Sprintf("%s -t %s: the policy of %s is DROP", hidden, id.Name, chain))
				move = append(move, fmt.Sprintf("%s -t %s -P %s ACCEPT", hidden, id.Name, chain))
			}
		}
		evidence = append(evidence, fmt.Sprintf("%s -t %s has %s, and %s uses the %s backend", hidden, id.Name, plan.Count(count, "rule"), shown, e.Firewall.Backend))
		commands = append(commands, strings.Join(append(move, fmt.Sprintf("%[1]s -t %[2]s -F && %[1]s -t %[2]s -X", hidden, id.Name)), " && "))
	}
	if len(commands) > 0 {
		e.find(MixedBackends, "some rules are in the backend that the iptables command does not show, where an accept in the other can't undo a drop", evidence,
			onHost(commands...).note("That appends them to the rules in use, and keeps a copy in /root. Read them first, and have the program that made them use plain iptables."))
	}
}

// checkDrops finds what other firewalls drop of the traffic that the config, or any instance, needs.
func (e *exam) checkDrops() {
	var evidence, commands []string
	add := func(cause string, verdict trace.Verdict) {
		hidden := e.found(MixedBackends) && strings.Contains(verdict.Rule.Table, "tables-"+string(e.Firewall.Backend.Other())+" ")
		if !hidden && !slices.Contains(commands, verdict.Remedy) {
			evidence, commands = append(evidence, cause), append(commands, verdict.Remedy)
		}
	}
	for _, drop := range e.Plan.Drops {
		if drop.Verdict.Doubt == nil {
			add(drop.Cause, drop.Verdict)
		}
	}
	// Our own accepts may be what is missing.
	pending := e.found(Drift, ServiceStopped) && len(e.Plan.Accepts) > 0
	for _, bridge := range e.usedBridges() {
		for _, need := range e.needsOf(bridge) {
			switch verdict := e.firewall.Filter(need.Connection); {
			case !verdict.Dropped || pending || rules.Host.Owns(verdict.Rule.Chain):
			case verdict.Doubt != nil:
				e.skip("whether %s drops %s: that hangs on %s", verdict.Rule, need.what, verdict.Doubt)
			default:
				add(fmt.Sprintf("%s drops %s", verdict.Rule, need.what), verdict)
			}
		}
	}
	if len(commands) > 0 {
		e.find(ForeignDrop, "another firewall drops traffic that instances need", evidence,
			onHost(commands...).note("That lasts until the firewall is reloaded, so add the same to its own configuration."))
	}
}

type need struct {
	trace.Connection
	what string
}

// needsOf lists what any instance on the bridge needs of the host, in IPv4.
func (e *exam) needsOf(bridge ownBridge) (needs []need) {
	gateway, from := bridge.gateway(rules.IPv4), " from the instances on "+bridge.Name
	if !gateway.IsValid() {
		return nil
	}
	if !bridge.NoDHCP {
		needs = append(needs, need{connection(spec.UDP, gateway.Next(), gateway, dhcpPort, bridge.Name, ""), "DHCP" + from})
	}
	needs = append(needs, need{connection(spec.UDP, gateway.Next(), gateway, dnsPort, bridge.Name, ""), "DNS" + from})
	if c, possible := e.outbound(bridge, rules.IPv4); possible {
		needs = append(needs, need{c, "connections to the outside" + from})
	}
	return needs
}
