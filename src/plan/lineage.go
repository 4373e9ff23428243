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

// restrictionsByName has an entry for each name that an instance would be more open without. A closed controller's is empty.
func (p *planner) restrictionsByName() map[spec.Ref][]restriction {
	restricted, allowlist := map[spec.Ref][]restriction{}, p.config.Spec.Allowlist
	var lines []Forward
	for _, line := range p.config.Spec.Forwards {
		lines = append(lines, Forward{Forward: line})
	}
	for _, group := range groupByTarget(lines) {
		if name := folded(group.target); !group.sources.Covers(allowlist) {
			restricted[name] = append(restricted[name], group.restriction)
		}
	}
	tagged := p.config.Tagged()
	for _, ref := range p.namedControllers() {
		name, exposure := folded(ref), p.config.ExposureOf(ref, true)
		sources := exposure.Allow.Or(allowlist)
		if !sources.Covers(allowlist) || !sources.Covers(tagged.Allow.Or(allowlist)) {
			restricted[name] = append(restricted[name], onControllerPorts(sources)...)
		} else if !exposure.Exposed && tagged.Exposed && restricted[name] == nil {
			restricted[name] = []restriction{}
		}
	}
	return restricted
}

func onControllerPorts(sources spec.Sources) []restriction {
	return []restriction{{spec.TCP, spec.Port(spec.ControllerAPIPort), sources}, {spec.TCP, spec.Port(spec.ControllerLoginPort), sources}}
}

func (p *planner) isRestricted(name spec.Ref) bool {
	_, is := p.restricted[folded(name)]
	return is
}

// withFormerNames notices a rename or a move of an instance that did not have our key yet.
func (p *planner) withFormerNames(instances, earlier []facts.Instance) []facts.Instance {
	if len(p.restricted) == 0 {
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
		if !found {
			continue
		}
		now := &instances[at]
		now.FormerNames = slices.DeleteFunc(append(slices.Clone(was.FormerNames), was.Ref), func(name spec.Ref) bool {
			return name == now.Ref || slices.Contains(now.RestrictedAs, name) || !p.isRestricted(name)
		})
	}
	return instances
}

// formerNames lists the other names whose restrictions an instance may be under.
func formerNames(instance facts.Instance) []spec.Ref {
	return slices.DeleteFunc(slices.Concat(instance.RestrictedAs, instance.FormerNames), func(name spec.Ref) bool {
		return name.Project == instance.Ref.Project && strings.EqualFold(name.Name, instance.Ref.Name)
	})
}

func (p *planner) inheritRestrictions() {
	p.inherited = map[spec.Ref][]restriction{}
	for _, instance := range p.inventory.Instances {
		// Closing a controller's forwards must not open it to those who have a route to it.
		if exposure, _ := p.exposure(instance); !exposure.Exposed && exposure.Allow.Restricted() {
			p.inherited[instance.Ref] = onControllerPorts(exposure.Allow)
		}
		for _, name := range formerNames(instance) {
			if !p.isRestricted(name) {
				continue
			}
			if restrictions := p.restricted[folded(name)]; len(restrictions) > 0 {
				p.inherited[instance.Ref] = append(p.inherited[instance.Ref], restrictions...)
			}
			p.report(Warning, spec.Error{
				Cause: fmt.Sprintf("%s keeps the restrictions of %s, which it was renamed, copied or moved from", instance.Ref, name),
				Fix:   fmt.Sprintf("put its new name in the config, or lift them with `%s`", instance.Ref.LXC("config unset %s "+lineage.Key)),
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
		names := slices.DeleteFunc(append(formerNames(instance), instance.Ref), func(name spec.Ref) bool { return !p.isRestricted(name) })
		slices.SortFunc(names, spec.Ref.Compare)
		want, have := lineage.Encode(slices.Compact(names)), lineage.Encode(instance.RestrictedAs)
		settled := instance.Running && len(p.AddressesOf(instance)) > 0
		if want != have && (settled || p.insists() || p.config.Idle()) {
			p.keep("the restrictions noted on "+instance.Ref.String(), vital, []string{instance.ID(), want}, func() {
				p.add(SetInstanceKey{instance.Ref, lineage.Key, want}, SetInstanceKey{instance.Ref, lineage.Key, have})
			})
		}
	}
}
