package charmfile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/xeipuuv/gojsonschema"
	"go.yaml.in/yaml/v2"
)

var namePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)

// Action is one entry of actions.yaml.
type Action struct {
	// Parallel actions take no machine lock.
	Parallel bool
	schema   map[string]any
}

// Action looks up an action.
func (c *Charm) Action(name string) (Action, bool) {
	action, found := c.actions[name]
	return action, found
}

func (c *Charm) parseActions(text []byte) error {
	var actions map[string]any
	if err := yaml.Unmarshal(text, &actions); err != nil {
		return err
	}
	c.actions = map[string]Action{}
	for name, body := range actions {
		if !namePattern.MatchString(name) || reserved(name) {
			return fmt.Errorf("action name %q is invalid or reserved", name)
		}
		action, err := parseAction(body)
		if err != nil {
			return fmt.Errorf("action %q: %w", name, err)
		}
		c.actions[name] = action
	}
	return nil
}

func parseAction(body any) (Action, error) {
	converted, err := toJSON(body)
	if err != nil {
		return Action{}, err
	}
	keys, isMap := converted.(map[string]any)
	if !isMap && converted != nil {
		return Action{}, errors.New("its value must be a map")
	}
	action := Action{schema: map[string]any{"type": "object"}}
	for key, value := range keys {
		ok := true
		switch key {
		case "parallel":
			action.Parallel, ok = value.(bool)
		case "execution-group":
			_, ok = value.(string)
		case "params":
			action.schema["properties"], ok = value.(map[string]any)
		default:
			action.schema[key] = value
		}
		if !ok {
			return Action{}, fmt.Errorf("%s has the wrong type", key)
		}
	}
	if _, err := gojsonschema.NewSchema(gojsonschema.NewGoLoader(action.schema)); err != nil {
		return Action{}, fmt.Errorf("invalid schema: %w", err)
	}
	return action, nil
}

// Params turns the arguments of "juju run" into validated parameters, with
// defaults filled in. Each value is YAML unless "--string-args" is among them.
// allowUnknown applies where the schema has no additionalProperties.
func (a Action) Params(args []string, allowUnknown bool) (map[string]any, error) {
	params, err := parseArguments(args)
	if err != nil {
		return nil, err
	}
	schema := map[string]any{"additionalProperties": allowUnknown}
	maps.Copy(schema, a.schema)
	result, err := gojsonschema.Validate(gojsonschema.NewGoLoader(schema), gojsonschema.NewGoLoader(params))
	if err != nil {
		return nil, fmt.Errorf("validate the parameters: %w", err)
	}
	if !result.Valid() {
		return nil, fmt.Errorf("validation failed: %v", result.Errors())
	}
	fillDefaults(params, schema)
	return params, nil
}

func parseArguments(args []string) (map[string]any, error) {
	const stringArgs = "--string-args"
	params := map[string]any{}
	for _, arg := range args {
		if arg == stringArgs {
			continue
		}
		path, text, err := SplitAssignment(arg)
		if err != nil {
			return nil, err
		}
		var value any = text
		if !slices.Contains(args, stringArgs) {
			if value, err = parseValue(text); err != nil {
				return nil, fmt.Errorf("argument %q: %w", arg, err)
			}
		}
		Nest(params, path, value)
	}
	return params, nil
}

func parseValue(text string) (any, error) {
	var value any
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		return nil, err
	}
	return toJSON(value)
}

func fillDefaults(params, schema map[string]any) {
	properties, _ := schema["properties"].(map[string]any)
	for name, property := range properties {
		property, _ := property.(map[string]any)
		if nested, isMap := params[name].(map[string]any); isMap {
			fillDefaults(nested, property)
		} else if _, given := params[name]; !given && property["default"] != nil {
			params[name] = property["default"]
		}
	}
}

// SplitAssignment splits "a.b=value", the form of parameters and results.
func SplitAssignment(arg string) (path []string, value string, err error) {
	key, value, found := strings.Cut(arg, "=")
	if !found {
		return nil, "", fmt.Errorf("argument %q must be of the form key=value", arg)
	}
	path = strings.Split(key, ".")
	for _, part := range path {
		if !namePattern.MatchString(part) {
			return nil, "", fmt.Errorf("key %q may hold only lower-case letters, digits and inner hyphens", part)
		}
	}
	return path, value, nil
}

// Nest sets a value in nested maps, replacing whatever is in its way.
func Nest(into map[string]any, path []string, value any) {
	for _, part := range path[:len(path)-1] {
		child, isMap := into[part].(map[string]any)
		if !isMap {
			child = map[string]any{}
			into[part] = child
		}
		into = child
	}
	into[path[len(path)-1]] = value
}

// toJSON gives YAML's maps string keys, and refuses schema references.
func toJSON(value any) (converted any, err error) {
	switch value := value.(type) {
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			if items[i], err = toJSON(item); err != nil {
				return nil, err
			}
		}
		return items, nil
	case map[any]any:
		object := map[string]any{}
		for key, item := range value {
			name, isText := key.(string)
			if !isText || name == "$ref" || name == "$schema" {
				return nil, fmt.Errorf("key %v is not allowed", key)
			}
			if object[name], err = toJSON(item); err != nil {
				return nil, err
			}
		}
		return object, nil
	}
	return value, nil
}
