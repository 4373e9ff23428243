// Command jujuc is every hook tool of the stand-in agent. It sends the name by
// which it was called, and its arguments, to the agent that runs the hook.
package main

import (
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"lxd-hostnet/tests/agent/wire"
)

func main() {
	reply, err := call(filepath.Base(os.Args[0]), os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "ERROR", err)
		os.Exit(1)
	}
	fmt.Print(reply.Stdout)
	fmt.Fprint(os.Stderr, reply.Stderr)
	os.Exit(reply.ExitCode)
}

func call(tool string, args []string) (reply wire.Reply, err error) {
	for _, name := range []string{"JUJU_CONTEXT_ID", "JUJU_AGENT_SOCKET_NETWORK", "JUJU_AGENT_SOCKET_ADDRESS"} {
		if os.Getenv(name) == "" {
			return reply, fmt.Errorf("%s not set", name)
		}
	}
	request := wire.Request{ContextID: os.Getenv("JUJU_CONTEXT_ID"), Tool: tool, Args: args}
	if request.File, err = readFileFlag(args); err != nil {
		return reply, err
	}
	conn, err := new(net.Dialer).DialContext(context.Background(), os.Getenv("JUJU_AGENT_SOCKET_NETWORK"), os.Getenv("JUJU_AGENT_SOCKET_ADDRESS"))
	if err != nil {
		return reply, fmt.Errorf("no hook is running: %w", err)
	}
	defer func() { _ = conn.Close() }()
	if err := gob.NewEncoder(conn).Encode(request); err != nil {
		return reply, fmt.Errorf("call the agent: %w", err)
	}
	if err := gob.NewDecoder(conn).Decode(&reply); err != nil {
		return reply, fmt.Errorf("read the agent's reply: %w", err)
	}
	return reply, nil
}

// readFileFlag reads what --file names, since the agent can't see this host's files.
func readFileFlag(args []string) ([]byte, error) {
	for i, arg := range args {
		path, found := strings.CutPrefix(arg, "--file=")
		if arg == "--file" && i+1 < len(args) {
			path, found = args[i+1], true
		}
		switch {
		case arg == "--":
			return nil, nil
		case found && path == "-":
			return io.ReadAll(os.Stdin)
		case found:
			return os.ReadFile(path)
		}
	}
	return nil, nil
}
