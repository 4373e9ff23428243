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

// payloadCgroup is where an LXD whose cgroup root is parent puts a container.
func payloadCgroup(parent, name string) string {
	return filepath.Join(parent, "lxc.payload."+name)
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
