package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Nodes share one range of user and group ids, so they can share one root
// file system. It is wide enough for a nested LXD's range.
const (
	idBase  = 1_000_000_000
	idCount = 10_000_000
)

// stepTimeout bounds each wait for LXD or systemd, on a busy machine.
const stepTimeout = 3 * time.Minute

// daemonCgroup is the cgroup root that the outer LXD sees. As the lab's own
// cgroup delegates no controller, LXD may both sit in it and create children.
func (l *Lab) daemonCgroup() string { return filepath.Join(l.cgroup, "lxd") }

// startDaemon starts the outer LXD, with the lab's links in its network namespace.
func (l *Lab) startDaemon(ctx context.Context) error {
	ids := fmt.Sprintf("root:%d:%d\n", idBase, idCount)
	if err := errors.Join(os.WriteFile(l.path("subid"), []byte(ids), 0o644), os.MkdirAll(l.daemonCgroup(), 0o755)); err != nil {
		return err
	}
	cgroup, err := os.Open(l.daemonCgroup())
	if err != nil {
		return err
	}
	defer cgroup.Close()
	log, err := os.Create(l.path("lxd.log"))
	if err != nil {
		return err
	}
	defer log.Close()

	daemon := exec.Command("unshare", "--net", "--mount", "--cgroup", "--",
		"sh", "-ec", asset("daemon.sh"), "lab", l.path("subid"), hostLink.bridge, remoteLink.bridge)
	daemon.Env, daemon.Dir = l.lxdEnv(), "/"
	daemon.Stdout, daemon.Stderr = log, log
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}
	if err := daemon.Start(); err != nil {
		return fmt.Errorf("start the outer LXD: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_ = daemon.Wait() // Its log says why it ended.
		cancel()
	}()
	if err := os.WriteFile(l.path("lxd.pid"), []byte(strconv.Itoa(daemon.Process.Pid)), 0o644); err != nil {
		return err
	}

	err = poll(ctx, stepTimeout, "the outer LXD", func() error {
		if _, err := os.Stat(l.path("lxd", "unix.socket")); err != nil {
			return err
		}
		return l.lxc(ctx, "", "query", "/internal/ready")
	})
	if err != nil {
		text, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%w\n%s", err, text)
	}
	if err := l.lxc(ctx, "", "storage", "create", "default", "dir"); err != nil {
		return err
	}
	return l.lxc(ctx, asset("node-profile.yaml"), "profile", "edit", "default")
}

func (l *Lab) daemonPID() (int, error) {
	pids := readPIDs(l.path("lxd.pid"))
	if len(pids) != 1 || !slices.Contains(readPIDs(filepath.Join(l.daemonCgroup(), "cgroup.procs")), pids[0]) {
		return 0, fmt.Errorf("the LXD of lab %q is not running", l.Name)
	}
	return pids[0], nil
}

func (l *Lab) lxdEnv() []string {
	return []string{"PATH=" + systemPath, "HOME=" + l.dir, "LXD_DIR=" + l.path("lxd"), "LXD_CONF=" + l.path("lxc")}
}

// lxc runs the client against the outer LXD.
func (l *Lab) lxc(ctx context.Context, stdin string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "lxc", args...)
	cmd.Env, cmd.Stdin = l.lxdEnv(), strings.NewReader(stdin)
	_, err := output(cmd, "lxc "+strings.Join(args, " "))
	return err
}

// inDaemonMounts runs argv in the outer LXD's mount namespace.
func (l *Lab) inDaemonMounts(ctx context.Context, argv ...string) error {
	pid, err := l.daemonPID()
	if err != nil {
		return err
	}
	args := append([]string{"--target", strconv.Itoa(pid), "--mount", "--"}, argv...)
	_, err = output(exec.CommandContext(ctx, "nsenter", args...), strings.Join(argv, " "))
	return err
}
