package agent

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v2"
)

// relationCall is a parsed call of a tool that takes -r and --app.
type relationCall struct {
	relation *relation
	forApp   bool
	args     []string
}

func (c *call) parseRelation(most int) (relationCall, error) {
	id := c.flags.StringP("relation", "r", "", "")
	forApp := c.flags.Bool("app", false, "")
	args, err := c.parse(0, most)
	if err != nil {
		return relationCall{}, err
	}
	if *id == "" {
		if c.hook.relation == nil {
			return relationCall{}, usagef("no relation id specified")
		}
		*id = c.hook.relation.String()
	}
	// Only the number counts: "peers:7" and "7" are the same.
	number := (*id)[strings.LastIndex(*id, ":")+1:]
	for _, r := range c.unit.relationsLocked() {
		if strconv.Itoa(r.id) == number {
			return relationCall{r, *forApp, args}, nil
		}
	}
	return relationCall{}, usagef("invalid value %q for option -r: relation not found", *id)
}

func relationIDs(c *call) (any, error) {
	args, err := c.parse(0, 1)
	if err != nil {
		return nil, err
	}
	if len(args) == 0 {
		if c.hook.relation == nil {
			return nil, usagef("no endpoint name specified")
		}
		args = []string{c.hook.relation.endpoint}
	}
	ids := []string{}
	for _, r := range c.unit.relationsLocked() {
		if r.endpoint == args[0] {
			ids = append(ids, r.String())
		}
	}
	return ids, nil
}

func relationList(c *call) (any, error) {
	parsed, err := c.parseRelation(0)
	if err != nil {
		return nil, err
	}
	if parsed.forApp {
		return parsed.relation.remoteApp, nil
	}
	return append([]string{}, slices.Sorted(maps.Keys(c.unit.views[parsed.relation].seen))...), nil
}

func relationGet(c *call) (any, error) {
	parsed, err := c.parseRelation(2)
	if err != nil {
		return nil, err
	}
	r, owner := parsed.relation, c.hook.remoteUnit
	switch {
	case len(parsed.args) == 2:
		owner = parsed.args[1]
	case parsed.forApp && c.hook.relation != nil:
		owner = c.hook.relation.remoteApp
	case owner == "":
		return nil, usagef("no unit or application specified")
	}
	if parsed.forApp {
		owner, _, _ = strings.Cut(owner, "/")
	} else if !strings.Contains(owner, "/") {
		return nil, usagef("expected a unit name, got application name %q", owner)
	}
	b := r.bags[owner]
	if b == nil || b.lost {
		return nil, fmt.Errorf("cannot read settings for %q in relation %s: not found", owner, r)
	}
	if !c.mayRead(r, owner) {
		return nil, errors.New("permission denied")
	}
	return pick(b.merged(c.writes[b]), parsed.args), nil
}

func (c *call) mayRead(r *relation, owner string) bool {
	u := c.unit
	return r.isPeer() || owner == u.name || owner == r.counterpart(u) || owner == r.remoteApp || owner == u.app.name && c.leads()
}

func relationSet(c *call) (any, error) {
	c.flags.String("file", "", "")
	parsed, err := c.parseRelation(anyNumber)
	if err != nil {
		return nil, err
	}
	fromArgs, err := parseSettings(parsed.args)
	if err != nil {
		return nil, err
	}
	var fromFile map[string]string
	if err := yaml.Unmarshal(c.request.File, &fromFile); err != nil {
		return nil, fmt.Errorf("the file is not a map of strings: %w", err)
	}
	b := parsed.relation.bags[c.unit.name]
	if parsed.forApp {
		if !c.leads() {
			return nil, errors.New("cannot write relation settings")
		}
		b = parsed.relation.bags[c.unit.app.name]
	}
	if c.writes[b] == nil {
		c.writes[b] = map[string]string{}
	}
	maps.Copy(c.writes[b], fromFile)
	maps.Copy(c.writes[b], fromArgs)
	return nil, nil
}
