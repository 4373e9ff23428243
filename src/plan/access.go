package plan

import (
	"net/netip"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan/internal/policy"
	"lxd-hostnet/src/spec"
)

// access also serves a plan for which no stage ran.
func (p Plan) access() *policy.Policy {
	if p.policy == nil {
		return policy.AllowlistOnly(p.config.Spec.Allowlist, p.topology())
	}
	return p.policy
}

// Admits reports whether a client may use a forward.
func (p Plan) Admits(f Forward, client netip.Addr) bool { return p.access().Admits(f.Forward, client) }

// Cuts returns the open connections that pass under the committed plan and not under this one.
func (p Plan) Cuts(committed Plan, flows []facts.Flow) []facts.Flow {
	return policy.Cuts(committed.access(), p.access(), flows)
}

// KeptSources returns the restriction that an instance keeps on a port, from a former name or from when it was exposed. It is unset if there is none.
func (p Plan) KeptSources(instance spec.Ref, protocol spec.Protocol, port uint16) spec.Sources {
	return p.access().Inherited.On(instance, protocol, port)
}
