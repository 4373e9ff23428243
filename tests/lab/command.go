package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// container is what nodes and guests share: a way in. It holds no process id,
// so it stays good across restarts.
type container struct {
	name       string
	cgroups    func() []string // Where it may be.
	hasSetpriv bool
	// agent, if set, is the command line that runs a command in a virtual machine.
	agent []string
}

// find returns the container's PID 1, as the machine numbers it, and its cgroup.
func (c *container) find() (pid int, cgroup string, err error) {
	if c.agent != nil {
		return 0, "", fmt.Errorf("%s has a kernel of its own, and can't be entered", c.name)
	}
	for _, cgroup := range c.cgroups() {
		if pid, found := findInit(cgroup); found {
			return pid, cgroup, nil
		}
	}
	return 0, "", fmt.Errorf("%s is not running", c.name)
}

// enterScript joins a leaf of the container's cgroup, and then its namespaces.
// Entering a PID namespace takes a fork, and timeout, with no limit, is the
// parent. In that role nsenter would stop for good when systemd pauses all
// processes at shutdown, and so hang the reboot.
//
// Never use --all here: it silently skips a namespace that it fails to look up,
// and the command would run on the machine itself.
const enterScript = `echo $$ >"$1/cgroup.procs" || exit
enter="nsenter --no-fork --target $2"
shift 2
exec $enter --pid timeout --foreground 0 $enter --user --mount --net --uts --ipc --cgroup -- "$@"`

// Command prepares argv to run inside, as root, in the directory /.
//
// Standard input, output, the exit code and additions to Env pass through; Dir
// does not. Cancelling ctx kills the process and its descendants. The command's
// own Process is a wrapper, which passes on SIGINT, SIGTERM, SIGHUP and SIGQUIT;
// send other signals with Signal.
func (c *container) Command(ctx context.Context, argv ...string) *exec.Cmd {
	if c.agent != nil {
		cmd := exec.CommandContext(ctx, c.agent[0], slices.Concat(c.agent[1:], argv)...)
		cmd.Env = rootEnv()
		return cmd
	}
	pid, cgroup, err := c.find()
	leaf := filepath.Join(cgroup, ".lab")
	if err == nil {
		if err = os.Mkdir(leaf, 0o755); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	args := []string{"-c", enterScript, "enter", leaf, strconv.Itoa(pid)}
	if c.hasSetpriv {
		// Killing the wrapper then kills the command too.
		args = append(args, "/usr/bin/setpriv", "--pdeathsig", "KILL", "--")
	}
	cmd := exec.CommandContext(ctx, "/bin/sh", append(args, argv...)...)
	cmd.Env = rootEnv()
	cmd.Cancel = func() error { return killInside(cmd.Process) }
	cmd.WaitDelay = 2 * time.Second
	if len(argv) == 0 {
		err = errors.New("no command to run")
	}
	cmd.Err = err
	return cmd
}

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func rootEnv() []string {
	return []string{"PATH=" + systemPath, "HOME=/root", "USER=root", "LANG=C.UTF-8"}
}

// Run runs argv inside and returns its standard output, also when it fails.
// The error carries standard error, and unwraps to *exec.ExitError.
func (c *container) Run(ctx context.Context, argv ...string) (string, error) {
	return output(c.Command(ctx, argv...), c.name+": "+strings.Join(argv, " "))
}

// Shell is Run for a script, which stops at the first command that fails.
func (c *container) Shell(ctx context.Context, script string) (string, error) {
	return c.Run(ctx, "sh", "-ec", script)
}

// WriteFile replaces a file inside, atomically, creating its directory if need be.
func (c *container) WriteFile(ctx context.Context, path string, data []byte, mode fs.FileMode) error {
	const script = `mkdir -p "$(dirname "$1")"; cat >"$1.$$"; chmod "$2" "$1.$$"; mv -fT "$1.$$" "$1"`
	return c.feed(ctx, data, "sh", "-ec", script, "write", path, fmt.Sprintf("%o", mode.Perm()))
}

// feed runs argv inside with data as its standard input.
func (c *container) feed(ctx context.Context, data []byte, argv ...string) error {
	cmd := c.Command(ctx, argv...)
	cmd.Stdin = bytes.NewReader(data)
	_, err := output(cmd, c.name+": "+strings.Join(argv, " "))
	return err
}

// output runs cmd, and explains a failure with label and the standard error.
func output(cmd *exec.Cmd, label string) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	// ErrWaitDelay means that it succeeded and left a process in the background.
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		if text := strings.TrimSpace(stderr.String()); text != "" {
			err = fmt.Errorf("%w: %s", err, text)
		}
		return stdout.String(), fmt.Errorf("%s: %w", label, err)
	}
	return stdout.String(), nil
}

// Signal signals the process that a started Command runs inside its node or guest.
func Signal(cmd *exec.Cmd, signal syscall.Signal) error {
	inside := children(cmd.Process.Pid)
	if len(inside) == 0 {
		return cmd.Process.Signal(signal)
	}
	if err := syscall.Kill(inside[0], signal); err != nil {
		return fmt.Errorf("signal process %d: %w", inside[0], err)
	}
	return nil
}

// killInside kills all below the wrapper, and leaves the wrapper to reap its
// child: a container can't stop while one of its processes is a zombie.
func killInside(wrapper *os.Process) error {
	pids := children(wrapper.Pid)
	if len(pids) == 0 {
		return wrapper.Kill()
	}
	for i := 0; i < len(pids); i++ {
		pids = append(pids, children(pids[i])...)
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended by itself.
	}
	return nil
}

func children(pid int) []int {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	var pids []int
	for _, list := range lists {
		pids = append(pids, readPIDs(list)...)
	}
	return pids
}
