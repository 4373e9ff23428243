package state

import (
	"fmt"

	"lxd-hostnet/src/spec"
)

// Edit is what a front end asks for: the state that it wants, given the present one.
type Edit func(State) (State, error)

// Keep asks for what is already committed.
func Keep(s State) (State, error) { return s, nil }

// Sweep is Keep, and also asks for unused networks of ours to be removed.
func Sweep(s State) (State, error) {
	s.Sweep = true
	return s, nil
}

func (s State) withConfig(config spec.Config) State {
	if !config.Equal(s.Config) {
		previous := s.Config
		s.Previous, s.Undone, s.Charm.Adopted = &previous, nil, false
	}
	s.Config = config
	return s
}

// SetOptions lays changes over base or, if that is nil, over the committed options.
func SetOptions(base *spec.Spec, changes spec.Values) Edit {
	return func(s State) (State, error) {
		from := s.Config.Spec
		if base != nil {
			from = *base
		}
		options, err := from.With(changes)
		if err != nil {
			return s, err
		}
		s.Undone, s.Sweep = nil, options.Equal(s.Config.Spec)
		return s.withConfig(s.Config.WithSpec(options)), nil
	}
}

// ParseExposure overrides the expose-controller option for one instance or, if that is empty, for all.
func ParseExposure(instance, allow string, exposed bool) (Edit, error) {
	ref, exposure, err := spec.ParseExposure(instance, allow)
	exposure.Exposed = exposed
	return func(s State) (State, error) { return s.withConfig(s.Config.WithExposure(ref, exposure)), nil }, err
}

// Rollback returns to the config before the last change.
func Rollback(s State) (State, error) {
	if s.Previous == nil {
		return s, &spec.Error{Cause: "there is no earlier config to return to", Fix: "rollback goes one step only; apply the config that you want"}
	}
	s = s.withConfig(*s.Previous)
	s.Previous = nil
	return s, nil
}

// Reset asks for nothing, and forgets all but what the clean-up needs.
func Reset(s State) (State, error) {
	blank := New()
	blank.Memory, blank.Sweep = s.Memory, true
	return blank, nil
}

// ByHand guards an edit from the command line: where the charm manages the host, it may change the config only if forced.
func ByHand(edit Edit, force bool) Edit {
	return func(s State) (State, error) {
		next, err := edit(s)
		if err != nil || force || !s.Charm.Manages() || next.Charm.Manages() && next.Config.Equal(s.Config) {
			return next, err
		}
		unit := s.Charm.Units[0]
		return s, &spec.Error{
			Cause: fmt.Sprintf("the Juju unit %s manages this host", unit.Name),
			Fix:   fmt.Sprintf("use `juju config %s`, or add --force, which holds until the option next changes in Juju", unit.Application()),
		}
	}
}

// KeepingClosed stops an unrelated --set from dropping an allowlist that the default file, which the user may have forgotten, lacks.
func KeepingClosed(edit Edit, file string) Edit {
	return func(s State) (State, error) {
		if !s.Config.Spec.Allowlist.Restricted() {
			return edit(s)
		}
		return s, &spec.Error{
			Option: spec.FirewallAllowlist, Cause: "it is in force, but " + file + " lacks it, so this would open every instance",
			Fix: "add it to that file, or drop it on purpose with --set firewall-allowlist=",
		}
	}
}
