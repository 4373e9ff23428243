package charmfile

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v2"
)

type option struct {
	Type    string `yaml:"type"`
	Default any    `yaml:"default"`
}

func (c *Charm) parseConfig(text []byte) error {
	var config struct {
		Options map[string]option `yaml:"options"`
	}
	if err := yaml.Unmarshal(text, &config); err != nil {
		return err
	}
	if config.Options == nil {
		return errors.New("the options key is missing")
	}
	for name, o := range config.Options {
		if !slices.Contains([]string{"string", "int", "float", "boolean", "secret"}, o.Type) {
			return fmt.Errorf("option %q has unknown type %q", name, o.Type)
		}
		if o.Default != nil && !o.holds(o.Default) {
			return fmt.Errorf("option %q has type %s, but its default is the %T %v", name, o.Type, o.Default, o.Default)
		}
	}
	c.options = config.Options
	return nil
}

func (o option) holds(value any) bool {
	switch value := value.(type) {
	case string:
		return o.Type == "string" || o.Type == "secret" && strings.HasPrefix(value, "secret:")
	case int:
		return o.Type == "int" || o.Type == "float"
	case float64:
		return o.Type == "float"
	case bool:
		return o.Type == "boolean"
	}
	return false
}

// ParseOption types a value as "juju config name=text" does.
func (c *Charm) ParseOption(name, text string) (value any, err error) {
	o, known := c.options[name]
	if !known {
		return nil, fmt.Errorf("unknown option %q", name)
	}
	switch o.Type {
	case "int":
		value, err = strconv.Atoi(text)
	case "float":
		value, err = strconv.ParseFloat(text, 64)
	case "boolean":
		value, err = strconv.ParseBool(text)
	default:
		value = text
	}
	if err != nil || !o.holds(value) {
		return nil, fmt.Errorf("option %q expected %s, got %q", name, o.Type, text)
	}
	return value, nil
}

// Accepts reports whether the option exists and can hold the value.
func (c *Charm) Accepts(name string, value any) bool { return c.options[name].holds(value) }

// Defaults returns every option's default, which is nil if it has none.
func (c *Charm) Defaults() map[string]any {
	defaults := map[string]any{}
	for name, o := range c.options {
		defaults[name] = o.Default
	}
	return defaults
}
