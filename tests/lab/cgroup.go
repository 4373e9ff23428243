package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// cgroupMount finds the unified hierarchy, on pure and on hybrid systems.
func cgroupMount() (string, error) {
	for _, dir := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC {
			return dir, nil
		}
	}
	return "", errors.New("the lab needs cgroup2 mounted at /sys/fs/cgroup or /sys/fs/cgroup/unified")
}

// payloadPrefix and a container's name make the name of its cgroup.
const payloadPrefix = "lxc.payload."

// nodeCgroups lists where a node may be. LXC adds a number to the name if a
// command that raced with the node's last shutdown kept the old cgroup alive.
func (l *Lab) nodeCgroups(name string) func() []string {
	usual := filepath.Join(l.daemonCgroup(), payloadPrefix+name)
	return func() []string {
		numbered, _ := filepath.Glob(usual + "-[0-9]*")
		return append([]string{usual}, numbered...)
	}
}

func (n *Node) guestCgroups(lxcName string) func() []string {
	return func() []string {
		var cgroups []string
		for _, parent := range n.cgroups() {
			cgroups = append(cgroups, filepath.Join(parent, payloadPrefix+lxcName))
		}
		return cgroups
	}
}

// readPIDs reads a kernel file that lists processes. One that has gone lists none.
func readPIDs(path string) []int {
	data, _ := os.ReadFile(path)
	var pids []int
	for field := range strings.FieldsSeq(string(data)) {
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// findInit returns the process in a container's cgroup that is its PID 1.
func findInit(cgroup string) (pid int, found bool) {
	for _, procs := range []string{"init.scope/cgroup.procs", "cgroup.procs"} {
		for _, pid := range readPIDs(filepath.Join(cgroup, procs)) {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			for line := range strings.Lines(string(status)) {
				if strings.HasPrefix(line, "NSpid:") && strings.HasSuffix(line, "\t1\n") {
					return pid, true
				}
			}
		}
	}
	return 0, false
}

// destroyCgroup kills each process in and below a cgroup, and removes the tree.
// Only what the lab started can be in its cgroup.
func destroyCgroup(root string) error {
	return poll(context.Background(), time.Minute, "the processes in "+root+" to end", func() error {
		var dirs []string
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
		for _, dir := range dirs {
			for _, pid := range readPIDs(filepath.Join(dir, "cgroup.procs")) {
				_ = unix.Kill(pid, unix.SIGKILL) // It may have ended by itself.
			}
		}
		for _, dir := range slices.Backward(dirs) {
			if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return nil
	})
}
