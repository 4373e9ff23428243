package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/trace"
)

// checkBackends finds foreign rules that the iptables command does not show, and that the kernel runs all the same.
func (e *exam) checkBackends() {
	var evidence []string
	fix := onHost()
	for _, id := range e.Firewall.Rules.IDs() {
		if id.Backend == "" {
			continue
		}
		foreign, managed, dropping := census(e.Firewall.Rules[id])
		if foreign == 0 && len(dropping) == 0 {
			continue
		}
		for _, chain := range dropping {
			evidence = append(evidence, fmt.Sprintf("%s -t %s: the policy of %s is DROP", id.Command(), id.Name, chain))
		}
		evidence = append(evidence, fmt.Sprintf("%s -t %s has %s, and %s uses the %s backend", id.Command(), id.Name, plan.Count(foreign, "rule"), inUse(id).Command(), e.Firewall.Backend))
		// A packet must pass both tables. Joined, an accept of one would undo a drop of the other, and a chain would replace its namesake.
		vacant := e.Firewall.Rules[inUse(id)] == nil || e.Firewall.Rules.UnusedBut(inUse(id), rules.Host)
		if vacant && managed == 0 && e.Firewall.Unusable[id.Family] == nil {
			fix = fix.and(moveTable(id, dropping))
		} else {
			fix = fix.and(listTable(id))
		}
	}
	if len(evidence) > 0 {
		e.find(MixedBackends, "some rules are in the backend that the iptables command does not show, where an accept in the other can't undo a drop", evidence,
			fix.note("Have the program that made them use plain iptables."))
	}
}

// census counts a table's foreign rules, and what LXD or hostnet keeps there. It names the chains whose policy drops.
func census(listing *rules.Listing) (foreign, managed int, dropping []string) {
	for _, chain := range slices.Sorted(maps.Keys(listing.Chains)) {
		if listing.Policies[chain] == "DROP" {
			dropping = append(dropping, chain)
		}
		if rules.Host.Owns(chain) {
			managed++
			continue
		}
		for _, rule := range listing.Chains[chain] {
			if rules.Host.Owns(rule.Target()) || isLXDs(trace.Place{Chain: chain, Rule: rule.Text}) {
				managed++
			} else {
				foreign++
			}
		}
	}
	return foreign, managed, dropping
}

// inUse is the same table in the backend of the iptables command.
func inUse(id rules.TableID) rules.TableID { return rules.TableID{Family: id.Family, Name: id.Name} }

func saveTable(id rules.TableID) (command, path string) {
	path = fmt.Sprintf("/root/%s-%s.rules", id.Command(), id.Name)
	return fmt.Sprintf("%s-save -t %s > %s", id.Command(), id.Name, path), path
}

func moveTable(id rules.TableID, dropping []string) Fix {
	save, path := saveTable(id)
	table := fmt.Sprintf("%s -t %s", id.Command(), id.Name)
	// A policy that accepts is not carried over, lest it replace one that drops by the time this is run.
	steps := []string{save, fmt.Sprintf("grep -v '^:.* ACCEPT ' %s | %s-restore --noflush", path, inUse(id).Command())}
	for _, chain := range dropping {
		steps = append(steps, fmt.Sprintf("%s -P %s ACCEPT", table, chain))
	}
	return onHost(strings.Join(append(steps, table+" -F", table+" -X"), " && ")).
		note("The fix moves %s to the table in use, which has no one else's rules, and keeps a copy in /root.", table)
}

func listTable(id rules.TableID) Fix {
	save, path := saveTable(id)
	return onHost(save+" && cat "+path).
		note("The fix only saves and lists %[1]s -t %[2]s: merging it with other rules could lock you out, or open ports. Decide which of its rules you still want, and add those with %[3]s. "+
			"Then set its policies to ACCEPT, and only then delete its rules, other than LXD's and hostnet's. The finding stays until then.", id.Command(), id.Name, inUse(id).Command())
}
