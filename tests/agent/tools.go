package agent

import (
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v2"

	"lxd-hostnet/tests/agent/wire"
)

// traits say how a tool is served.
type traits int

const (
	// reads is for tools that print an answer, and so take --format.
	reads traits = 1 << iota
	needsController
	needsAction
	goneInJuju4
)

// tool is one hook tool. Its serve runs under the model's lock.
type tool struct {
	serve  func(*call) (any, error)
	traits traits
}

func tools() map[string]tool {
	return map[string]tool{
		"config-get":              {configGet, reads | needsController},
		"status-set":              {statusSet, needsController},
		"application-version-set": {versionSet, needsController},
		"juju-log":                {jujuLog, 0},
		"network-get":             {networkGet, reads | needsController},
		"goal-state":              {goalState, reads | needsController},
		"is-leader":               {isLeader, reads | needsController},
		"leader-get":              {leaderGet, reads | needsController | goneInJuju4},
		"leader-set":              {leaderSet, needsController | goneInJuju4},
		"relation-ids":            {relationIDs, reads},
		"relation-list":           {relationList, reads},
		"relation-get":            {relationGet, reads | needsController},
		"relation-set":            {relationSet, needsController},
		"open-port":               {openPort, 0},
		"close-port":              {closePort, 0},
		"opened-ports":            {openedPorts, reads},
		"action-get":              {actionGet, reads | needsAction},
		"action-set":              {actionSet, needsAction},
		"action-fail":             {actionFail, needsAction},
		"action-log":              {actionLog, needsAction | needsController},
	}
}

func toolNames(version Version) []string {
	available := tools()
	maps.DeleteFunc(available, func(_ string, t tool) bool { return version.is40() && t.traits&goneInJuju4 != 0 })
	return slices.Sorted(maps.Keys(available))
}

// call is one use of a tool. The tool declares its flags, then calls parse.
type call struct {
	*run
	request wire.Request
	flags   *pflag.FlagSet
	format  string
}

// usageError is a fault in a tool's arguments, which makes it exit with code 2.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// anyNumber is parse's upper limit for tools that have none.
const anyNumber = 1 << 30

// parse returns the positional arguments. As in Juju, flags may follow them.
func (c *call) parse(least, most int) ([]string, error) {
	if err := c.flags.Parse(c.request.Args); err != nil {
		return nil, usageError{err}
	}
	args := c.flags.Args()
	switch {
	case !slices.Contains([]string{"smart", "json", "yaml"}, c.format):
		return nil, usagef("unknown format %q", c.format)
	case len(args) < least:
		return nil, usagef("too few arguments")
	case len(args) > most:
		return nil, usagef("unrecognized args: %q", args[most:])
	}
	return args, nil
}

// serveTools answers one call at a time, until the returned function is called.
func (r *run) serveTools(listener net.Listener) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			release := context.AfterFunc(ctx, func() { _ = conn.Close() })
			var request wire.Request
			if gob.NewDecoder(conn).Decode(&request) == nil {
				_ = gob.NewEncoder(conn).Encode(r.reply(request)) // The tool may have been killed.
			}
			release()
			_ = conn.Close()
		}
	})
	return func() {
		cancel()
		_ = listener.Close()
		serving.Wait()
	}
}

func (r *run) reply(request wire.Request) wire.Reply {
	output, err := r.serve(request)
	if err == nil {
		return wire.Reply{Stdout: output}
	}
	reply := wire.Reply{Stderr: "ERROR " + err.Error() + "\n", ExitCode: 1}
	if errors.As(err, new(usageError)) {
		reply.ExitCode = 2
	}
	return reply
}

func (r *run) serve(request wire.Request) (string, error) {
	t, known := tools()[request.Tool]
	switch {
	case request.ContextID != r.contextID:
		return "", fmt.Errorf("context id %q is not that of the running hook", request.ContextID)
	case !known:
		return "", usagef("unknown command %q", request.Tool)
	case t.traits&needsAction != 0 && r.action == nil:
		return "", errors.New("not running an action")
	case t.traits&needsController != 0:
		if err := r.link.ping(); err != nil {
			return "", err
		}
	}
	c := &call{run: r, request: request, flags: pflag.NewFlagSet(request.Tool, pflag.ContinueOnError), format: "smart"}
	c.flags.SetOutput(io.Discard)
	if t.traits&reads != 0 {
		c.flags.StringVar(&c.format, "format", c.format, "")
	}
	r.unit.model.mu.Lock()
	defer r.unit.model.mu.Unlock()
	answer, err := t.serve(c)
	if err != nil || t.traits&reads == 0 {
		return "", err
	}
	return render(answer, c.format)
}

// render prints an answer. The default, "smart", is plain text or YAML.
func render(answer any, format string) (string, error) {
	if format == "json" {
		text, err := json.Marshal(answer)
		return string(text) + "\n", err
	}
	if format == "smart" {
		switch answer := answer.(type) {
		case nil:
			return "", nil
		case bool:
			return map[bool]string{true: "True\n", false: "False\n"}[answer], nil
		case string:
			return answer + "\n", nil
		case []string:
			return strings.Join(slices.Concat(answer, []string{""}), "\n"), nil
		}
	}
	text, err := yaml.Marshal(answer)
	return string(text), err
}

// pick answers with the whole map for no key or "-", else with one value or nil.
func pick[V any](values map[string]V, args []string) any {
	if len(args) == 0 || args[0] == "-" {
		return values
	}
	if value, found := values[args[0]]; found {
		return value
	}
	return nil
}

// parseSettings reads key=value arguments.
func parseSettings(args []string) (map[string]string, error) {
	settings := map[string]string{}
	for _, arg := range args {
		key, value, found := strings.Cut(arg, "=")
		if !found || key == "" {
			return nil, usagef("expected key=value, got %q", arg)
		}
		settings[key] = value
	}
	return settings, nil
}
