// Command labexec runs a command in a virtual machine, through QEMU's guest agent, and exits as it did.
//
//	labexec SOCKET COMMAND…
//
// It reads all input first, and prints the output at the end.
// The lab compiles this one file by itself, so it uses only the standard library.
package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// agentFailed is the exit code when the agent could not run the command. It is ssh's.
const agentFailed = 255

func main() {
	code, err := run(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "labexec:", err)
		code = agentFailed
	}
	os.Exit(code)
}

type process struct {
	PID int `json:"pid"`
}

type status struct {
	Exited bool   `json:"exited"`
	Code   int    `json:"exitcode"`
	Signal int    `json:"signal"`
	Stdout []byte `json:"out-data"`
	Stderr []byte `json:"err-data"`
}

func run(args []string) (code int, err error) {
	if len(args) < 2 {
		return 0, errors.New("usage: labexec SOCKET COMMAND…")
	}
	socket, argv := args[0], args[1:]
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return 0, err
	}
	command := map[string]any{"path": argv[0], "arg": argv[1:], "env": os.Environ(), "capture-output": true}
	if len(input) > 0 {
		command["input-data"] = input
	}
	var started process
	if err := call(socket, "guest-exec", command, &started); err != nil {
		return 0, err
	}
	var ended status
	// Each question takes the machine's one processor from the command.
	for pause := 50 * time.Millisecond; !ended.Exited; pause = min(pause*5/4, time.Second) {
		time.Sleep(pause)
		if err := call(socket, "guest-exec-status", started, &ended); err != nil {
			return 0, err
		}
	}
	os.Stdout.Write(ended.Stdout)
	os.Stderr.Write(ended.Stderr)
	if ended.Signal != 0 {
		return 128 + ended.Signal, nil
	}
	return ended.Code, nil
}

// call takes its turn at the agent, which serves one client at a time.
func call(socket, name string, arguments, result any) error {
	turn, err := os.Create(socket + ".lock")
	if err != nil {
		return err
	}
	defer turn.Close()
	if err := syscall.Flock(int(turn.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return err
	}
	defer conn.Close()

	id := fmt.Sprint(os.Getpid(), time.Now().UnixNano())
	if err := json.NewEncoder(conn).Encode(map[string]any{"execute": name, "arguments": arguments, "id": id}); err != nil {
		return err
	}
	for lines := bufio.NewReader(conn); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		var reply struct {
			ID     string
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		parsed := json.Unmarshal(line, &reply) == nil
		switch {
		case !parsed || reply.ID != id: // meant for a client that was killed
		case reply.Error != nil:
			return fmt.Errorf("%s: %s", name, reply.Error.Desc)
		default:
			return json.Unmarshal(reply.Return, result)
		}
	}
}
