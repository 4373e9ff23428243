package spec

import (
	"maps"
	"slices"
)

// The ports that Juju dials on a controller.
const (
	ControllerAPIPort   = 17070
	ControllerLoginPort = 22
)

// Exposure is one answer to "is this controller forwarded, and for whom?".
type Exposure struct {
	Exposed bool    `json:"exposed"`
	Allow   Sources `json:"allow,omitzero"` // unset: the allowlist
}

// ParseExposure reads the parameters of expose-controller. Either may be empty.
func ParseExposure(instance, allow string) (ref Ref, exposure Exposure, _ error) {
	var err *Error
	if instance = cleanText(instance); instance != "" {
		if ref, err = parseInstance(instance); err != nil {
			err.Option = "instance"
			return ref, exposure, err
		}
	}
	if exposure.Allow, err = parseSources(cleanText(allow)); err != nil {
		err.Option = "allow"
		return ref, exposure, err
	}
	return ref, exposure, nil
}

// Override is what the expose-controller and unexpose-controller commands
// said on this host. It holds until the expose-controller option changes.
type Override struct {
	Tagged *Exposure        `json:"tagged,omitempty"` // every controller that Juju tagged
	Named  map[Ref]Exposure `json:"named,omitempty"`
}

// IsZero reports whether the option alone decides.
func (o Override) IsZero() bool { return o.Tagged == nil && len(o.Named) == 0 }

// Config is everything that the operator has asked of one host.
type Config struct {
	Spec     Spec     `json:"options"`
	Override Override `json:"override,omitzero"`
}

// Tagged says how controllers that Juju tagged are exposed.
func (c Config) Tagged() Exposure {
	if c.Override.Tagged != nil {
		return *c.Override.Tagged
	}
	return Exposure{Exposed: c.Spec.ExposeController}
}

// ExposesControllers reports whether any controller, present or future, is forwarded.
func (c Config) ExposesControllers() bool {
	return c.Tagged().Exposed || slices.ContainsFunc(slices.Collect(maps.Values(c.Override.Named)), func(e Exposure) bool { return e.Exposed })
}

// Idle reports whether the config asks for no change to the host.
func (c Config) Idle() bool {
	return !c.ExposesControllers() && len(c.Spec.Forwards) == 0 && !c.Spec.Allowlist.Restricted() && c.Spec.EffectiveMode() == NAT
}

// Guarding returns the part of the config that says who may reach instances directly.
// It stays, after a removal, for as long as instances stay on a network of ours.
func (c Config) Guarding() Config {
	s := Default()
	s.Allowlist = c.Spec.Allowlist
	for _, forward := range c.Spec.Forwards {
		if forward.Listen = (Listen{Protocol: forward.Listen.Protocol}); !forward.From.IsZero() {
			s.Forwards = append(s.Forwards, forward)
		}
	}
	s, _ = s.With(nil) // drops repeats; what was valid still is
	return Config{Spec: s}
}

// Equal reports whether both ask for the same.
func (c Config) Equal(other Config) bool {
	same := func(a, b Exposure) bool { return a.Exposed == b.Exposed && a.Allow.String() == b.Allow.String() }
	return c.Spec.Equal(other.Spec) && same(c.Tagged(), other.Tagged()) && maps.EqualFunc(c.Override.Named, other.Override.Named, same)
}

// WithSpec replaces the options. The override ends if its option changed.
func (c Config) WithSpec(s Spec) Config {
	if s.ExposeController != c.Spec.ExposeController {
		return Config{Spec: s}
	}
	return Config{Spec: s, Override: c.Override}
}

// WithExposure overrides the option for one instance or, if that is zero, for all controllers.
// Exposing again without sources keeps the earlier ones, so that a repeat never opens more.
func (c Config) WithExposure(instance Ref, exposure Exposure) Config {
	if instance.IsZero() {
		if exposure.Exposed {
			exposure.Allow = exposure.Allow.Or(c.Tagged().Allow)
		}
		named := maps.Clone(c.Override.Named)
		maps.DeleteFunc(named, func(_ Ref, e Exposure) bool { return !e.Exposed || !exposure.Exposed })
		return Config{Spec: c.Spec, Override: Override{Tagged: &exposure, Named: named}}
	}
	named := map[Ref]Exposure{}
	for ref, earlier := range c.Override.Named {
		if !ref.EqualFold(instance) {
			named[ref] = earlier
		} else if exposure.Exposed {
			exposure.Allow = exposure.Allow.Or(earlier.Allow)
		}
	}
	named[instance] = exposure
	return Config{Spec: c.Spec, Override: Override{Tagged: c.Override.Tagged, Named: named}}
}
