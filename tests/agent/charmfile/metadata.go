package charmfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v2"
)

// Role is the section of metadata.yaml that declares an endpoint.
type Role string

// The roles of endpoints.
const (
	Provides Role = "provides"
	Requires Role = "requires"
	Peers    Role = "peers"
)

// Endpoint is one end of a possible relation.
type Endpoint struct {
	Role      Role   `yaml:"-"`
	Interface string `yaml:"interface"`
	Scope     string `yaml:"scope"`
}

// UnmarshalYAML also accepts the short form, which is only the interface.
func (e *Endpoint) UnmarshalYAML(unmarshal func(any) error) error {
	if unmarshal(&e.Interface) == nil {
		return nil
	}
	type fields Endpoint
	return unmarshal((*fields)(e))
}

// Attaches reports whether a subordinate can join a principal by this endpoint.
func (e Endpoint) Attaches() bool { return e.Role == Requires && e.Scope == "container" }

// Binds reports whether name is an endpoint or an extra binding.
func (c *Charm) Binds(name string) bool {
	_, isEndpoint := c.Endpoints[name]
	return isEndpoint || slices.Contains(c.ExtraBindings, name)
}

type metadata struct {
	Name          string              `yaml:"name"`
	Subordinate   bool                `yaml:"subordinate"`
	Provides      map[string]Endpoint `yaml:"provides"`
	Requires      map[string]Endpoint `yaml:"requires"`
	Peers         map[string]Endpoint `yaml:"peers"`
	ExtraBindings map[string]any      `yaml:"extra-bindings"`
}

func (c *Charm) parseMetadata(text []byte) error {
	var keys map[string]any
	var meta metadata
	if err := errors.Join(yaml.Unmarshal(text, &keys), yaml.Unmarshal(text, &meta)); err != nil {
		return err
	}
	for _, key := range []string{"name", "summary", "description"} {
		if _, isText := keys[key].(string); !isText {
			return fmt.Errorf("%s must be a string", key)
		}
	}
	for _, key := range []string{"series", "min-juju-version"} {
		if _, found := keys[key]; found {
			return fmt.Errorf("%s may not stand beside a manifest", key)
		}
	}
	c.Name, c.Subordinate = meta.Name, meta.Subordinate
	if err := c.addEndpoints(meta); err != nil {
		return err
	}
	if _, found := keys["extra-bindings"]; found && len(meta.ExtraBindings) == 0 {
		return errors.New("extra-bindings may not be empty")
	}
	for name, value := range meta.ExtraBindings {
		if value != nil || c.Binds(name) {
			return fmt.Errorf("extra binding %q must have a name of its own and no value", name)
		}
		c.ExtraBindings = append(c.ExtraBindings, name)
	}
	return nil
}

func (c *Charm) addEndpoints(meta metadata) error {
	c.Endpoints = map[string]Endpoint{}
	attaches := false
	for role, endpoints := range map[Role]map[string]Endpoint{Provides: meta.Provides, Requires: meta.Requires, Peers: meta.Peers} {
		for name, endpoint := range endpoints {
			endpoint.Role = role
			if err := c.checkEndpoint(name, endpoint); err != nil {
				return fmt.Errorf("endpoint %q: %w", name, err)
			}
			c.Endpoints[name] = endpoint
			attaches = attaches || endpoint.Attaches()
		}
	}
	if c.Subordinate && !attaches {
		return errors.New("a subordinate must require an endpoint with container scope")
	}
	return nil
}

func (c *Charm) checkEndpoint(name string, endpoint Endpoint) error {
	mayBeReserved := c.Subordinate && endpoint.Attaches()
	switch {
	case c.Binds(name):
		return errors.New("the name is used twice")
	case endpoint.Interface == "":
		return errors.New("no interface is named")
	case !slices.Contains([]string{"", "global", "container"}, endpoint.Scope):
		return fmt.Errorf("scope %q is neither global nor container", endpoint.Scope)
	case reserved(name) && !mayBeReserved:
		return errors.New("the name is reserved")
	case reserved(endpoint.Interface) && endpoint.Role != Requires:
		return fmt.Errorf("interface %q is reserved", endpoint.Interface)
	}
	return nil
}

func reserved(name string) bool { return name == "juju" || strings.HasPrefix(name, "juju-") }
