package report

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/spec"
)

// Health is a host's standing in one word, the same as a unit's status.
type Health string

// The healths, best first.
const (
	Active      Health = "active"
	Maintenance Health = "maintenance" // the host differs from its config
	Waiting     Health = "waiting"
	Blocked     Health = "blocked"
)

func (s Status) judge(o plan.Outcome) (Health, string) {
	if o.Abandoned {
		return Maintenance, "a change was interrupted, and is not undone yet; `hostnet install` starts the service, which undoes it"
	}
	if s.Changing {
		return Maintenance, "a change is under way, and not committed yet; if it waits for you, run `hostnet confirm`"
	}
	if at := slices.IndexFunc(s.Problems, func(p plan.Problem) bool { return p.Severity != plan.Warning }); at >= 0 {
		return Blocked, s.Problems[at].String() + plan.AndMore(len(s.Problems)-1)
	}
	if o.Plan.Waiting {
		return Waiting, fmt.Sprintf("waiting for LXD: %v", o.Facts.LXDError)
	}
	parts := []string{s.Network + s.peerSummary()}
	if o.State.Config.ExposesControllers() {
		parts = append(parts, s.controllerSummary())
	}
	if lines := len(o.State.Config.Spec.Forwards); lines > 0 {
		parts = append(parts, plan.Count(lines, "forward"))
	}
	parts = append(parts, s.accessSummary(o.Plan.Forwards))
	if o.State.Config.Tagged().Exposed != o.State.Config.Spec.ExposeController {
		parts = append(parts, "expose-controller is overridden on this host")
	}
	if s.RolledBack != nil {
		parts = append(parts, "the last change was rolled back")
	}
	if len(s.Forced) > 0 {
		parts = append(parts, "forced on this host: "+strings.Join(names(s.Forced), ", "))
	}
	if len(s.Problems) > 0 {
		parts = append(parts, "warning: "+s.Problems[0].Cause+plan.AndMore(len(s.Problems)-1))
	}
	if len(o.Plan.Held) > 0 {
		return Maintenance, strings.Join(append(parts, "drift, not repaired: "+o.Plan.Held[0].String()+plan.AndMore(len(s.Drift)-1)), "; ")
	}
	if slices.ContainsFunc(o.Plan.Steps, plan.Matters) {
		return Maintenance, strings.Join(append(parts, "drift: "+plan.Count(len(s.Drift), "change")+" pending"), "; ")
	}
	return Active, strings.Join(parts, "; ")
}

// accessSummary names the exceptions too, so that it calls no host closed while a port is open, or open while one is restricted.
func (s Status) accessSummary(forwards []plan.Forward) string {
	var restricted []plan.Forward
	open := 0
	for _, forward := range forwards {
		if forward.From.Restricted() {
			restricted = append(restricted, forward)
		} else if !forward.From.IsZero() && !s.Allowlist.Open {
			open++
		}
	}
	text := s.Allowlist.String()
	if open > 0 {
		text += ", but " + plan.Count(open, "port") + " open to all"
	}
	if len(restricted) > 0 {
		text = restrictionSummary(restricted) + "; other ports: " + text
	}
	return text
}

// restrictionSummary counts the sources only where one list is known to govern all these ports.
func restrictionSummary(restricted []plan.Forward) string {
	first := restricted[0]
	ofAnotherList := func(f plan.Forward) bool { return f.Option == spec.Expose || f.Target != first.Target }
	sources := Allowlist{Sources: first.From.Prefixes()}
	switch {
	case !slices.ContainsFunc(restricted, ofAnotherList):
		return "controller: " + sources.String()
	case len(restricted) == 1:
		return "1 port: " + sources.String()
	}
	return plan.Count(len(restricted), "port") + " restricted by source"
}

func (s Status) controllerSummary() string {
	var endpoints []string
	for _, controller := range s.Controllers {
		if controller.Spare.IsValid() {
			endpoints = append(endpoints, netip.AddrPortFrom(controller.Spare, spec.ControllerAPIPort).String())
		} else if controller.API.IsValid() {
			endpoints = append(endpoints, controller.API.String())
		}
	}
	if len(s.Controllers) > 0 && !slices.ContainsFunc(s.Controllers, func(c Controller) bool { return c.Exposed }) {
		return "no controller exposed"
	}
	switch len(endpoints) {
	case 0:
		return "no controller running yet"
	case 1:
		return "controller at " + endpoints[0]
	}
	return "controllers at " + strings.Join(endpoints, ", ")
}
