package plan

import (
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/rules"
)

// Missing returns those steps of a plan's Filter that the host does not show. It needs no facts of LXD's.
func Missing(filter []Step, host facts.Facts) []Step {
	observed, sets := host.Firewall, setsByName(host.Firewall.Sets)
	return slices.DeleteFunc(slices.Clone(filter), func(step Step) bool {
		switch step := step.(type) {
		case LoadSet:
			loaded, exists := sets[step.Set.Name]
			return exists && slices.Equal(loaded.Members, step.Set.Members)
		case LoadTable:
			return rules.Diff(observed.Rules.Owned(step.Table.ID, rules.Host), step.Table).Empty()
		case LoadBridgeNetfilter:
			return hasBridgeNetfilter(host)
		case SetSwitch:
			on, exists := host.Switches[step.Switch]
			comesWithModule := step.Switch == facts.FilterTagged
			return on || !exists && !comesWithModule
		case GuardTags:
			return observed.TagGuard == facts.TagGuardIntact && len(observed.TagPorts) == 0
		case GuardNamedPorts:
			return observed.TagGuard == facts.TagGuardIntact && slices.Equal(observed.TagPorts, step.Ports)
		}
		return true
	})
}

func setsByName(sets []rules.Set) map[string]rules.Set {
	byName := make(map[string]rules.Set, len(sets))
	for _, set := range sets {
		byName[set.Name] = set
	}
	return byName
}
