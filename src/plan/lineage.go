package plan

import (
	"fmt"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/internal/lineage"
	"lxd-hostnet/src/spec"
)

// The config restricts instances by name. One that is renamed, copied or moved keeps the restrictions of the
// name that it had, for as long as the config has them. It keeps no forward, and no source that the allowlist lacks.

// restriction is some ports of an instance, and the only outside sources that may reach them directly.
type restriction struct {
	protocol spec.Protocol
	ports    spec.Ports
	sources  spec.Sources
}

// folded is the same for names that differ only in case, as a config may spell them.
func folded(ref spec.Ref) spec.Ref {
	return spec.Ref{Project: strings.ToLower(ref.Project), Name: strings.ToLower(ref.Name)}
}

// restrictionsByName has an entry for each name that a config restricts. That of a controller which is merely closed is empty.
func restrictionsByName(config spec.Config) map[spec.Ref][]restriction {
	restricted := map[spec.Ref][]restriction{}
	var lines []Forward
	for _, line := range config.Spec.Forwards {
		if !line.From.IsZero() {
			lines = append(lines, Forward{Forward: line})
		}
	}
	for _, group := range groupByTarget(lines) {
		if name := folded(group.target); group.sources.Restricted() {
			restricted[name] = append(restricted[name], group.restriction)
		}
	}
	for _, ref := range namedControllers(config) {
		name, named := folded(ref), config.Override.Named[ref]
		if named.Allow.Restricted() {
			restricted[name] = append(restricted[name], onControllerPorts(named.Allow)...)
		} else if !named.Exposed && config.Tagged().Exposed && restricted[name] == nil {
			restricted[name] = []restriction{}
		}
	}
	return restricted
}

func onControllerPorts(sources spec.Sources) []restriction {
	return []restriction{
		{spec.TCP, spec.Port(spec.ControllerAPIPort), sources}, {spec.TCP, spec.Port(spec.ControllerLoginPort), sources}, {spec.TCP, spec.Port(spec.ControllerJumpPort), sources},
	}
}

func (p *planner) isRestricted(name spec.Ref) bool {
	_, is := p.restricted[folded(name)]
	return is
}

// isRemembered also counts a name that a rollback would restrict again.
func (p *planner) isRemembered(name spec.Ref) bool {
	_, was := p.restrictedBefore[folded(name)]
	return was || p.isRestricted(name)
}

// withFormerNames notices a rename or a move of an instance that did not have our key yet, and the loss of that key.
func (p *planner) withFormerNames(instances, earlier []facts.Instance) []facts.Instance {
	if len(p.restricted)+len(p.restrictedBefore) == 0 {
		return instances
	}
	instances = slices.Clone(instances)
	present := map[string]int{}
	for i, instance := range instances {
		present[instance.ID()] = i
	}
	for _, was := range earlier {
		at, found := present[was.ID()]
		if !found && len(was.NICs) > 0 && was.NICs[0].MAC != "" {
			// A move to another project makes a new instance with the same MAC.
			at = slices.IndexFunc(instances, func(i facts.Instance) bool { return len(i.NICs) > 0 && i.NICs[0].MAC == was.NICs[0].MAC })
			found = at >= 0
		}
		if !found || instances[at].Lifted {
			continue
		}
		now := &instances[at]
		now.FormerNames = slices.DeleteFunc(slices.Concat(was.FormerNames, was.RestrictedAs, []spec.Ref{was.Ref}), func(name spec.Ref) bool {
			return name == now.Ref || slices.Contains(now.RestrictedAs, name) || !p.isRemembered(name)
		})
		slices.SortFunc(now.FormerNames, spec.Ref.Compare)
		now.FormerNames = slices.Compact(now.FormerNames)
	}
	return instances
}

// formerNames lists the other names whose restrictions an instance may be under.
func (p Plan) formerNames(instance facts.Instance) []spec.Ref {
	return slices.DeleteFunc(slices.Concat(instance.RestrictedAs, instance.FormerNames), func(name spec.Ref) bool {
		meant, _ := p.inventory.Find(name)
		return meant.Ref == instance.Ref
	})
}

func (p *planner) inheritRestrictions() {
	p.inherited = map[spec.Ref][]restriction{}
	for _, instance := range p.inventory.Instances {
		// Closing a controller's forwards must not open it to those who have a route to it.
		if exposure, _ := p.exposure(instance); !exposure.Exposed && exposure.Allow.Restricted() {
			p.inherited[instance.Ref] = onControllerPorts(exposure.Allow)
		}
		for _, name := range p.formerNames(instance) {
			if !p.isRestricted(name) {
				continue
			}
			if restrictions := p.restricted[folded(name)]; len(restrictions) > 0 {
				p.inherited[instance.Ref] = append(p.inherited[instance.Ref], restrictions...)
			}
			p.report(Warning, spec.Error{
				Cause: fmt.Sprintf("%s keeps the restrictions of %s, which it was renamed, copied or moved from", instance.Ref, name),
				Fix:   fmt.Sprintf("give it sources of its own, with a `from` or expose-controller, or lift them with `%s`", instance.Ref.LXC("config set %s "+lineage.Key+" "+lineage.Lifted)),
			})
		}
	}
}

// planLineages edits a stopped instance only when asked to, since an edit could collide with its start.
func (p *planner) planLineages() {
	if p.host.LXD == nil {
		return
	}
	for _, instance := range p.inventory.Instances {
		names := slices.DeleteFunc(p.formerNames(instance), func(name spec.Ref) bool { return !p.isRemembered(name) })
		if p.isRestricted(instance.Ref) {
			names = append(names, instance.Ref)
		}
		slices.SortFunc(names, spec.Ref.Compare)
		want, have := lineage.Encode(slices.Compact(names)), lineage.Encode(instance.RestrictedAs)
		if instance.Lifted {
			have = lineage.Lifted
		}
		settled := instance.Running && len(p.AddressesOf(instance)) > 0
		if want != have && (settled || p.insists() || p.config.Idle()) {
			p.keep("the restrictions noted on "+instance.Ref.String(), vital, []string{instance.ID(), want}, func() {
				p.add(SetInstanceKey{instance.Ref, lineage.Key, want}, SetInstanceKey{instance.Ref, lineage.Key, have})
			})
		}
	}
}

// KeptSources returns the restriction that an instance keeps on a port, from a former name or from when it was exposed. It is unset if there is none.
func (p Plan) KeptSources(instance spec.Ref, protocol spec.Protocol, port uint16) (sources spec.Sources) {
	for _, r := range p.inherited[instance] {
		if r.protocol == protocol && r.ports.Contains(port) {
			sources = r.sources.Intersect(sources)
		}
	}
	return sources
}
