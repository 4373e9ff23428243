package plan

import (
	"fmt"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

// checkOVN is checkFilter for a NIC on an OVN network. The host sees that traffic only on the network's uplink,
// and then with the address of OVN's router, so it can enforce the allowlist at most, and never one instance's own sources.
func (p *planner) checkOVN(instance spec.Ref, nic facts.NIC, restrictedBy spec.Name, private []string) {
	refuse := func(option spec.Name, why, fix string) {
		p.report(Blocking, spec.Error{
			Option: option, Fix: fix,
			Cause: fmt.Sprintf("can't be enforced for %s, whose NIC %s is on the OVN network %s, %s", instance, nic.Device, nic.Parent, why),
		})
	}
	const useACL = "restrict it with `lxc network acl`"
	const instead = useACL + ", and give each forward a `from` in place of the allowlist"
	if restrictedBy != "" {
		refuse(restrictedBy, "whose instances the host can't tell apart", useACL+" instead")
	}
	switch {
	case !p.config.Spec.Allowlist.Restricted():
	case len(p.inventory.Members) > 1:
		refuse(spec.FirewallAllowlist, "whose gateway may be another member", instead)
	case !slices.Contains(private, nic.Uplink):
		refuse(spec.FirewallAllowlist, "whose uplink bypasses the host's filter", "give that network one of LXD's own bridges as its uplink, or "+instead)
	}
}
