package plan

import (
	"maps"
	"net/netip"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/mapping"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// Controller is a Juju controller on this host.
type Controller struct {
	Instance spec.Ref
	spec.Exposure
	Ports   state.Allocation // zero unless it is exposed
	Mapping mapping.Mapping  // has no ports unless they are forwarded now
}

// exposure says whether an instance is a controller, and how it is exposed.
func (p Plan) exposure(instance facts.Instance) (exposure spec.Exposure, isController bool) {
	exposure, named := p.config.ExposureOf(spec.Ref{}, instance.Controller), false
	for _, ref := range namedControllers(p.config) {
		if !ref.EqualFold(instance.Ref) {
			continue
		}
		if found, _ := p.inventory.Find(ref); found.Ref == instance.Ref {
			exposure, named = p.config.ExposureOf(ref, instance.Controller), true
			if own := p.config.Override.Named[ref]; !own.Allow.IsZero() {
				return exposure, exposure.Exposed || instance.Controller
			}
		}
	}
	for _, ref := range namedControllers(p.config) {
		if slices.ContainsFunc(p.formerNames(instance), ref.EqualFold) {
			former := p.config.ExposureOf(ref, true)
			exposure.Exposed = exposure.Exposed && (named || former.Exposed)
			if former.Allow.Restricted() {
				exposure.Allow = former.Allow.Intersect(exposure.Allow.Or(p.config.Spec.Allowlist))
			}
		}
	}
	return exposure, named && exposure.Exposed || instance.Controller
}

func namedControllers(config spec.Config) []spec.Ref {
	return slices.SortedFunc(maps.Keys(config.Override.Named), spec.Ref.Compare)
}

func (p *planner) isController(instance facts.Instance) bool {
	_, is := p.exposure(instance)
	return is
}

// controllerForwards gives each exposed controller its ports, oldest first.
func (p *planner) controllerForwards(book portBook) []Forward {
	var exposed []facts.Instance
	for _, instance := range p.inventory.Instances {
		if exposure, is := p.exposure(instance); is && exposure.Exposed {
			exposed = append(exposed, instance)
		}
	}
	p.Memory.Controllers = p.allocate(exposed, book)
	p.allocateJumpPorts(exposed, book)
	p.allocateSpares(exposed)

	var forwards []Forward
	for _, instance := range p.inventory.Instances {
		exposure, is := p.exposure(instance)
		if !is {
			continue
		}
		ports := p.Memory.Controllers[instance.ID()]
		p.Controllers = append(p.Controllers, Controller{Instance: instance.Ref, Exposure: exposure, Ports: ports})
		allowlistChanges := p.config.Spec.Allowlist.String() != p.committed.Spec.Allowlist.String()
		if allowlistChanges && exposure.Exposed && !exposure.Allow.IsZero() {
			p.note("firewall-allowlist does not apply to the controller %s, which has sources of its own: %s. "+
				"Expose it with the source %s to have it follow the allowlist.", instance.Ref, exposure.Allow, spec.FollowAllowlist)
		}
		for _, forward := range slices.Concat(forwardsTo(instance, ports), p.spareForwards(instance, ports.Spare)) {
			forward.From = exposure.Allow
			forwards = append(forwards, forward)
		}
	}
	if len(exposed) == 0 && p.config.ExposesControllers() {
		p.checkFirstPorts(book)
	}
	p.checkNamedControllers()
	return forwards
}

func forwardsTo(instance facts.Instance, ports state.Allocation) []Forward {
	var forwards []Forward
	add := func(option spec.Name, host, inside uint16) {
		if host != 0 {
			line := spec.Forward{Listen: spec.Listen{Ports: spec.Port(host), Protocol: spec.TCP}, Target: instance.Ref, TargetPorts: spec.Port(inside)}
			forwards = append(forwards, Forward{Forward: line, Option: option, instance: instance})
		}
	}
	add(spec.ExposeController, ports.API, spec.ControllerAPIPort)
	add(spec.ControllerSSHPort, ports.SSH, spec.ControllerLoginPort)
	add(spec.ControllerSSHPort, ports.Jump, spec.ControllerJumpPort)
	return forwards
}

// allocate lets controllers keep the ports that they have, since clients have noted them.
func (p *planner) allocate(exposed []facts.Instance, book portBook) map[string]state.Allocation {
	if len(exposed) == 0 {
		return nil
	}
	sshBase := p.config.Spec.ControllerSSHPort
	allocations := map[string]state.Allocation{}
	used := map[uint16]bool{}
	for _, instance := range exposed {
		kept := p.memory.Controllers[instance.ID()]
		kept.Spare = netip.Addr{} // allocateSpares decides
		if kept.SSHBase != sshBase {
			kept.SSH, kept.Jump, kept.SSHBase = 0, 0, sshBase
		}
		allocations[instance.ID()], used[kept.API], used[kept.SSH], used[kept.Jump] = kept, true, true, true
	}
	// The first port is taken even if it is not free: that conflict is for the operator to hear of.
	next := func(first uint16) uint16 {
		for port := first; port != 0; port++ {
			reserved := port == sshBase || port == spec.ControllerAPIPort
			if !used[port] && (port == first || !reserved && book.free(port)) {
				used[port] = true
				return port
			}
		}
		return 0
	}
	for _, instance := range exposed {
		allocation := allocations[instance.ID()]
		if allocation.API == 0 {
			allocation.API = next(spec.ControllerAPIPort)
		}
		if allocation.SSH == 0 {
			allocation.SSH = next(sshBase)
		}
		allocations[instance.ID()] = allocation
	}
	return allocations
}

func (p Plan) firstControllerForwards() []Forward {
	return forwardsTo(facts.Instance{}, state.Allocation{API: spec.ControllerAPIPort, SSH: p.config.Spec.ControllerSSHPort, Jump: p.firstJumpPort})
}

// checkFirstPorts finds a conflict now, and not in the middle of the bootstrap.
func (p *planner) checkFirstPorts(book portBook) {
	for _, forward := range p.firstControllerForwards() {
		if problem := book.conflict(forward); problem != nil {
			problem.Option = forward.Option
			p.report(Blocking, *problem)
		}
	}
}

func (p *planner) checkNamedControllers() {
	named := p.config.Override.Named
	for _, ref := range namedControllers(p.config) {
		if _, found := p.inventory.Find(ref); !found && named[ref].Exposed && !p.Waiting {
			p.report(Warning, spec.Error{
				Option: spec.ExposeController, Entry: ref.String(), Cause: "the instance " + ref.String() + " does not exist on this host", Fix: "it is exposed when it exists",
			})
		}
	}
}
