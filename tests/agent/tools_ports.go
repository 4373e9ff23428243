package agent

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

func openPort(c *call) (any, error)  { return nil, c.changePort(true) }
func closePort(c *call) (any, error) { return nil, c.changePort(false) }

func (c *call) changePort(open bool) error {
	endpoints := c.flags.String("endpoints", allEndpoints, "")
	args, err := c.parse(1, 1)
	if err != nil {
		return err
	}
	change := portChange{open: open, endpoints: strings.Split(*endpoints, ",")}
	if change.ports, err = parsePortRange(args[0]); err != nil {
		return usageError{err}
	}
	for _, name := range change.endpoints {
		if c.flags.Changed("endpoints") && !c.unit.charm.Binds(name) {
			return fmt.Errorf("endpoint %q not found", name)
		}
	}
	if err := c.checkPortConflicts(change.ports); err != nil {
		return err
	}
	c.ports = append(c.ports, change)
	return nil
}

func (c *call) checkPortConflicts(ports portRange) error {
	u := c.unit
	// A range that this hook has closed still counts until the commit.
	own := slices.AppendSeq(slices.Collect(maps.Keys(u.ports)), maps.Keys(portSet{}.after(c.ports)))
	held := map[string][]portRange{u.name: slices.DeleteFunc(own, func(p portRange) bool { return p == ports })}
	for _, other := range u.model.units {
		if other != u && other.machine == u.machine {
			held[other.name] = other.ports.sorted()
		}
	}
	for _, p := range u.model.principals {
		if p.machine == u.machine {
			held[p.name] = p.ports
		}
	}
	for holder, ranges := range held {
		if i := slices.IndexFunc(ranges, ports.overlaps); i >= 0 {
			return fmt.Errorf("port range %s conflicts with %s (unit %q)", ports, ranges[i], holder)
		}
	}
	return nil
}

func openedPorts(c *call) (any, error) {
	withEndpoints := c.flags.Bool("endpoints", false, "")
	if _, err := c.parse(0, 0); err != nil {
		return nil, err
	}
	set := c.unit.ports
	if c.showPendingPorts {
		set = set.after(c.ports)
	}
	listed := set.list()
	if *withEndpoints {
		for i, ports := range set.sorted() {
			listed[i] += " (" + strings.Join(set[ports], ", ") + ")"
		}
	}
	return listed, nil
}
