package state

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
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
		s.Previous, s.Undone, s.Charm.Adopted, s.Reverted = &previous, nil, false, false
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
		config := s.Config.WithSpec(options)
		if _, named := changes[spec.ExposeController]; named && !options.ExposeController {
			config = s.Config.Following(options) // it closes what an override has exposed, though the option was false all along
		}
		s.Undone, s.Sweep = nil, options.Equal(s.Config.Spec)
		return s.withConfig(config), nil
	}
}

// Reconfigure replaces the config by what change makes of it.
func Reconfigure(change func(spec.Config) (spec.Config, error)) Edit {
	return func(s State) (State, error) {
		config, err := change(s.Config)
		if err != nil {
			return s, err
		}
		return s.withConfig(config), nil
	}
}

// ParseExposure overrides the expose-controller option for one instance or, if that is empty, for all.
func ParseExposure(instance, allow string, exposed bool) (Edit, error) {
	follows := strings.EqualFold(strings.TrimSpace(allow), spec.FollowAllowlist)
	if follows {
		allow = ""
	}
	ref, exposure, err := spec.ParseExposure(instance, allow)
	exposure.Exposed = exposed
	return func(s State) (State, error) {
		// Names that differ in case share an entry, unless each is an instance of its own.
		config, others := s.Config, map[spec.Ref]spec.Exposure{}
		config.Override.Named = maps.Clone(config.Override.Named)
		for name, entry := range s.Config.Override.Named {
			if name != ref && name.EqualFold(ref) && s.knowsInstance(name) && s.knowsInstance(ref) {
				others[name] = entry
				delete(config.Override.Named, name)
			}
		}
		config = config.WithExposure(ref, exposure)
		maps.Copy(config.Override.Named, others)
		returned := exposure
		if !config.Spec.ControllerAllowlist.IsZero() {
			returned.Allow = spec.ListOf([]spec.Source{{Group: spec.AllowlistGroup}}) // with none of its own, it would follow that option
		}
		switch {
		case !follows:
		case !config.Spec.Allowlist.Restricted():
			return s, &spec.Error{Option: "allow", Entry: spec.FollowAllowlist, Cause: "there is no firewall-allowlist, so that would admit everyone", Fix: "set one, or write any"}
		case ref.IsZero():
			config.Override.Tagged = &returned
		default:
			config.Override.Named[ref] = returned
		}
		return s.withConfig(config), config.CheckAccess()
	}, err
}

func (s State) knowsInstance(name spec.Ref) bool {
	return s.Memory.LXD != nil && slices.ContainsFunc(s.Memory.LXD.Instances, func(i facts.Instance) bool { return i.Ref == name })
}

// Rollback returns to the config before the last change.
func Rollback(s State) (State, error) {
	if s.Previous == nil {
		return s, &spec.Error{Cause: "there is no earlier config to return to", Fix: "rollback goes one step only; pick a change from `hostnet history`, and use --to"}
	}
	return s.withConfig(*s.Previous).withoutPrevious(), nil
}

func (s State) withoutPrevious() State {
	s.Previous, s.Reverted = nil, s.Config.Equal(New().Config)
	return s
}

// Reset asks for nothing, and forgets all but what the clean-up needs.
func Reset(s State) (State, error) {
	blank := New()
	blank.Memory, blank.Sweep = s.Memory, true
	return blank, nil
}

// StillRequired refuses options that have lost firewall-required without naming it, as an empty template has, unless they would pass it.
func StillRequired(edit Edit, named spec.Values) Edit {
	return func(s State) (State, error) {
		next, err := edit(s)
		if err != nil || !s.Config.Spec.FirewallRequired || strings.TrimSpace(named[spec.FirewallRequired]) != "" {
			return next, err
		}
		required := next.Config
		required.Spec.FirewallRequired = true
		return next, required.CheckAccess()
	}
}

// ByHand checks an edit from the command line: where the charm manages the host, it may change the config only if forced.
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
//
// Deprecated: OverFile checks every option.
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

// OverFile lays changes over the options of a file that the user did not name, and may have forgotten.
// It refuses if the file would widen access through an option that the changes leave out.
func OverFile(options spec.Spec, changes spec.Values, file string) Edit {
	return func(s State) (State, error) {
		next, err := SetOptions(&options, changes)(s)
		if neverApplied := s.Previous == nil && !s.Reverted && s.Config.Equal(New().Config); err != nil || neverApplied {
			return next, err
		}
		unnamed := slices.DeleteFunc(next.Config.Widened(s.Config), func(name spec.Name) bool { _, named := changes[name]; return named })
		// An option that the file leaves as it is can widen only through one that was named.
		inForce := s.Config.Spec.ChangedFrom(next.Config.Spec)
		unnamed = slices.DeleteFunc(unnamed, func(name spec.Name) bool { _, differs := inForce[name]; return !differs })
		if len(unnamed) == 0 {
			return next, nil
		}
		var keep []string
		for _, name := range unnamed {
			keep = append(keep, spec.Shell("--set %s", string(name)+"="+inForce[name]))
		}
		return s, &spec.Error{
			Option: unnamed[0], Cause: file + " opens more than what is in force, so this would widen access as a side effect",
			Fix: fmt.Sprintf("to keep what is in force, add `%s`, or put that in the file; to take the file's, run `hostnet apply` without --set first", strings.Join(keep, " ")),
		}
	}
}
