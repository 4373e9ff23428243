package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"time"
)

var errKilled = errors.New("signal: killed")

// launcher prints its process id, which dispatch inherits along with a process
// group of its own. Killing the local command would not reach into the host.
const launcher = `echo $$; cd "$1"; shift; exec env -i "$@" ./dispatch`

// dispatch runs the charm on its host and serves its tools until it exits.
func (r *run) dispatch(ctx context.Context) error {
	host := r.unit.machine.host
	listener, err := host.Listen("unix", r.socketAddress())
	if err != nil {
		return fmt.Errorf("serve the hook tools: %w", err)
	}
	defer r.serveTools(listener)()

	commandCtx, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	stdout := &pidWriter{pid: make(chan int, 1)}
	var stderr bytes.Buffer
	cmd := host.Command(commandCtx, append([]string{"setsid", "-w", "sh", "-ec", launcher, "sh", r.unit.CharmDir()}, r.env...)...)
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	// Juju does not wait for children that keep the hook's output open.
	cmd.WaitDelay = 500 * time.Millisecond
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start dispatch: %w", err)
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	defer func() { r.stdout, r.stderr = stdout.output.String(), stderr.String() }()

	var reason error
	select {
	case err := <-exited:
		if errors.Is(err, exec.ErrWaitDelay) {
			return nil
		}
		return err
	case <-r.killRequests:
		reason = errKilled
	case <-time.After(r.unit.model.options.HookTimeout):
		reason = ErrTimeout
	case <-ctx.Done():
		reason = ctx.Err()
	}
	giveUp := time.After(choreTimeout)
	for {
		select {
		case pid := <-stdout.pid:
			// This fails only if the group, or its host, has just gone.
			_, _ = shell(commandCtx, host, nil, `kill -KILL -"$1"`, strconv.Itoa(pid))
		case <-giveUp:
			abandon()
		case <-exited: //nolint:errcheck // It only says that the process was killed.
			return reason
		}
	}
}

// pidWriter takes the launcher's line off the front of a hook's output.
type pidWriter struct {
	pid     chan int
	output  bytes.Buffer
	skipped bool
}

func (w *pidWriter) Write(p []byte) (int, error) {
	w.output.Write(p)
	if !w.skipped && bytes.ContainsRune(p, '\n') {
		w.skipped = true
		line, _ := w.output.ReadBytes('\n')
		// As a group, 1 would mean every process.
		if pid, err := strconv.Atoi(string(bytes.TrimSpace(line))); err == nil && pid > 1 {
			w.pid <- pid
		}
	}
	return len(p), nil
}
