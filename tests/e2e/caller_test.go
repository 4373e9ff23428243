package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/lab"
	"lxd-hostnet/tests/rig"
)

// caller is an apply that runs in the background.
type caller struct {
	t       *testing.T
	command *exec.Cmd
	input   io.Writer
	mutex   sync.Mutex
	output  bytes.Buffer
}

// Write collects what the caller prints.
func (c *caller) Write(data []byte) (int, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.output.Write(data)
}

func (c *caller) said() string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.output.String()
}

// startUntil starts a command, and returns once it has said the words.
func startUntil(t *testing.T, host *rig.Machine, words string, argv []string) *caller {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*rig.Patience)
	c := &caller{t: t, command: host.Command(ctx, argv...)}
	c.command.Stdout, c.command.Stderr = c, c
	var err error
	c.input, err = c.command.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, c.command.Start())
	t.Cleanup(func() { cancel(); _ = c.command.Wait() })
	rig.Eventually(t, func() error {
		if said := c.said(); !strings.Contains(said, words) {
			return fmt.Errorf("it has not said %q:\n%s", words, said)
		}
		return nil
	})
	return c
}

func (c *caller) wait() rig.Result {
	_ = c.command.Wait() // the exit code tells
	return rig.Result{Stderr: c.said(), Code: c.command.ProcessState.ExitCode()}
}

func (c *caller) resume() rig.Result {
	_, err := io.WriteString(c.input, "\n")
	require.NoError(c.t, err)
	return c.wait()
}

func (c *caller) signal(signal syscall.Signal) {
	require.NoError(c.t, lab.Signal(c.command, signal))
}

// awaitConfirm starts an apply, and returns once it waits for `hostnet confirm`.
func awaitConfirm(t *testing.T, host *rig.Machine, options ...string) *caller {
	t.Helper()
	return startUntil(t, host, "hostnet confirm", append(rig.Sets("apply", options...), "--confirm"))
}

// hangLXD stops LXD's process until the returned function is called. Its socket still takes connections.
func hangLXD(t *testing.T, host *rig.Machine) (resume func()) {
	t.Helper()
	host.Sh("systemctl kill --kill-whom=main -s STOP lxd.service")
	resume = sync.OnceFunc(func() { host.Sh("systemctl kill --kill-whom=main -s CONT lxd.service") })
	t.Cleanup(resume)
	return resume
}
