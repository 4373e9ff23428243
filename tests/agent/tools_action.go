package agent

import (
	"cmp"
	"slices"
	"strings"

	"lxd-hostnet/tests/agent/charmfile"
)

func actionGet(c *call) (any, error) {
	args, err := c.parse(0, 1)
	if err != nil {
		return nil, err
	}
	var value any = c.action.params
	if len(args) == 1 {
		for part := range strings.SplitSeq(args[0], ".") {
			parent, _ := value.(object)
			value = parent[part]
		}
	}
	return value, nil
}

func actionSet(c *call) (any, error) {
	args, err := c.parse(0, anyNumber)
	if err != nil {
		return nil, err
	}
	paths, values := make([][]string, len(args)), make([]string, len(args))
	for i, arg := range args {
		if paths[i], values[i], err = charmfile.SplitAssignment(arg); err != nil {
			return nil, usageError{err}
		}
		for _, reserved := range []string{"stdout", "stdout-encoding", "stderr", "stderr-encoding"} {
			if slices.Contains(paths[i], reserved) {
				return nil, usagef("cannot set reserved action key %q", reserved)
			}
		}
	}
	for i, path := range paths {
		charmfile.Nest(c.action.results, path, values[i])
	}
	return nil, nil
}

func actionFail(c *call) (any, error) {
	args, err := c.parse(0, 1)
	if err == nil {
		c.action.outcome.Failed = true
		c.action.outcome.Message = cmp.Or(strings.Join(args, ""), "action failed without a reason")
	}
	return nil, err
}

func actionLog(c *call) (any, error) {
	args, err := c.parse(1, anyNumber)
	if err == nil {
		c.action.outcome.Logs = append(c.action.outcome.Logs, strings.Join(args, " "))
	}
	return nil, err
}
