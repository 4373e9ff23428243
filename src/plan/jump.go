package plan

import (
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

// A controller's SSH jump server is forwarded with its SSH. No option names its host port,
// so that gives way to every other, and a config is never refused for it.

// allocateJumpPorts comes after the controllers' other ports.
func (p *planner) allocateJumpPorts(exposed []facts.Instance, book portBook) {
	if p.config.Spec.ControllerSSHPort == 0 || !p.config.ExposesControllers() {
		return
	}
	used := map[uint16]bool{spec.ControllerAPIPort: true, p.config.Spec.ControllerSSHPort: true}
	for id, allocation := range p.Memory.Controllers {
		if !book.free(allocation.Jump) {
			allocation.Jump = 0
		}
		p.Memory.Controllers[id], used[allocation.API], used[allocation.SSH], used[allocation.Jump] = allocation, true, true, true
	}
	next := func() uint16 {
		for port := uint16(spec.ControllerJumpPort); port != 0; port++ {
			if !used[port] && book.free(port) {
				used[port] = true
				return port
			}
		}
		return 0
	}
	if len(exposed) == 0 {
		p.firstJumpPort = next()
	}
	for _, instance := range exposed {
		allocation := p.Memory.Controllers[instance.ID()]
		if p.linesGovernJump(instance) {
			allocation.Jump = 0
		} else if allocation.Jump == 0 {
			allocation.Jump = next()
		}
		p.Memory.Controllers[instance.ID()] = allocation
	}
}

// linesGovernJump reports whether an expose line says who reaches a controller's jump server, by its name or a former one. A forward of our own could admit more.
func (p *planner) linesGovernJump(controller facts.Instance) bool {
	names := append(p.formerNames(controller), controller.Ref)
	return slices.ContainsFunc(p.config.Spec.Forwards, func(line spec.Forward) bool {
		return slices.ContainsFunc(names, line.Target.EqualFold) && line.Listen.Protocol == spec.TCP && line.TargetPorts.Contains(spec.ControllerJumpPort)
	})
}
