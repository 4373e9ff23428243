package lab_test

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/lab"
	"lxd-hostnet/tests/lab/labtest"
)

const (
	patience = 30 * time.Second
	tick     = 50 * time.Millisecond
)

func TestUpRefusesBadOptions(t *testing.T) {
	for want, opts := range map[string]lab.Options{
		"bad number of hosts -1":  {Hosts: -1},
		"needs at least one host": {Cluster: true},
		"find the hostnet binary": {Hostnet: filepath.Join(t.TempDir(), "missing")},
		`bad Debian release "11"`: {Platform: lab.Platform{Debian: "11"}},
		"lxd is no program":       {Platform: lab.Platform{LXD: t.TempDir()}},
	} {
		_, err := lab.Up(t.Context(), opts)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, lab.Down("a/b"), `bad lab name "a/b"`)
}

func TestLabFromUpToDown(t *testing.T) {
	labtest.Require(t)
	ctx := t.Context()
	hostnet := filepath.Join(t.TempDir(), "hostnet")
	require.NoError(t, os.WriteFile(hostnet, []byte("#!/bin/sh\necho the given binary\n"), 0o600))
	opts := lab.Options{Name: fmt.Sprintf("selftest-%d", os.Getpid()), Hosts: 1, Hostnet: hostnet, Progress: t.Output()}
	l, err := lab.Up(ctx, opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Down()) })
	host, remote := l.Node("host1"), l.Node("remote")
	guest, err := host.Launch(ctx, "web")
	require.NoError(t, err)

	t.Run("a second up is refused", func(t *testing.T) {
		_, err := lab.Up(ctx, opts)
		assert.ErrorContains(t, err, "already up")
	})

	t.Run("every node has hostnet, DNS and no failed unit", func(t *testing.T) {
		require.Len(t, l.Nodes(), 4)
		for _, node := range l.Nodes() {
			assert.Equal(t, "the given binary\nrunning\n", shell(t, node, "hostnet; systemctl is-system-running"))
			if node.Name != "router" {
				assert.Contains(t, shell(t, node, "getent ahostsv4 router.lab"), "198.51.100.1 ")
			}
		}
	})

	t.Run("a guest answers its host", func(t *testing.T) {
		assertAnswer(t, host, guest.IPv4, lab.Answer{Instance: "web", Client: host.BridgeIPv4.Addr()})
		assertAnswer(t, host, guest.IPv6, lab.Answer{Instance: "web", Client: host.BridgeIPv6.Addr()})
		for addr, client := range map[netip.Addr]string{guest.IPv4: "10.20.0.1", guest.IPv6: "2001:db8:20::1"} {
			assert.Equal(t, "web "+client+" 5514\n", askUDP(t, host, netip.AddrPortFrom(addr, 5514)))
		}
	})

	t.Run("a guest reaches the remote through NAT", func(t *testing.T) {
		shell(t, remote, "systemd-run labnet serve --tcp 80; until labnet dial 127.0.0.1:80; do sleep 0.1; done")
		assertAnswer(t, guest, remote.IPv4, lab.Answer{Instance: "remote", Client: host.IPv4})
		assertAnswer(t, guest, remote.IPv6, lab.Answer{Instance: "remote", Client: host.IPv6})
	})

	t.Run("the remote reaches the host but not its guest", func(t *testing.T) {
		conn, err := remote.Dial(ctx, "tcp", netip.AddrPortFrom(host.IPv4, 8443).String())
		require.NoError(t, err)
		conn.Close()
		for _, addr := range []netip.Addr{guest.IPv4, guest.IPv6} {
			_, err := lab.Greeting(ctx, remote, netip.AddrPortFrom(addr, 80).String())
			assert.ErrorIs(t, err, syscall.ENETUNREACH)
		}
	})

	t.Run("commands pass on their output and exit code", func(t *testing.T) {
		require.NoError(t, host.WriteFile(ctx, "/opt/new/script", []byte("#!/bin/sh\necho out; echo oops >&2; exit 7"), 0o700))
		stdout, err := host.Run(ctx, "/opt/new/script")
		assert.Equal(t, "out\n", stdout)
		assert.ErrorContains(t, err, "oops")
		var exit *exec.ExitError
		require.ErrorAs(t, err, &exit)
		assert.Equal(t, 7, exit.ExitCode())
		assert.Equal(t, "web\n", shell(t, guest, "hostname"))
	})

	t.Run("commands share no namespace with the machine", func(t *testing.T) {
		for _, kind := range []string{"user", "pid", "mnt", "net", "uts", "ipc", "cgroup"} {
			ours, err := os.Readlink("/proc/self/ns/" + kind)
			require.NoError(t, err)
			for _, in := range []nodeOrGuest{host, guest} {
				assert.NotEqual(t, ours+"\n", shell(t, in, "readlink /proc/self/ns/"+kind))
			}
		}
	})

	t.Run("cancelling a command ends its descendants", func(t *testing.T) {
		cancellable, cancel := context.WithCancel(ctx)
		defer cancel()
		cmd := host.Command(cancellable, "sh", "-c", "sleep 600; true")
		require.NoError(t, cmd.Start())
		sleeping := func() bool {
			_, err := host.Run(ctx, "pgrep", "-fx", "sleep 600")
			return err == nil
		}
		require.Eventually(t, sleeping, patience, tick)
		cancel()
		require.Error(t, cmd.Wait())
		assert.Eventually(t, func() bool { return !sleeping() }, patience, tick)
	})

	t.Run("a reboot ends commands and brings guests back, however busy the outer LXD is", func(t *testing.T) {
		cmd := host.Command(ctx, "sleep", "600")
		require.NoError(t, cmd.Start())
		pesterDaemon(t, l)
		require.NoError(t, host.Reboot(ctx))
		require.Error(t, cmd.Wait())
		again, err := host.Guest(ctx, "", "web")
		require.NoError(t, err)
		assertAnswer(t, host, again.IPv4, lab.Answer{Instance: "web", Client: host.BridgeIPv4.Addr()})
	})

	t.Run("an added host is fresh, though its name was used before", func(t *testing.T) {
		first, err := l.AddHost(ctx)
		require.NoError(t, err)
		require.NoError(t, l.SetReservation(ctx, first, netip.MustParseAddr("198.51.100.90")))
		require.NoError(t, first.Reboot(ctx))
		assert.Contains(t, shell(t, first, "touch /used; ip -brief address show eth0"), "198.51.100.90/24")
		require.NoError(t, first.Remove(ctx))
		require.Nil(t, l.Node("host2"))

		second, err := l.AddHost(ctx)
		require.NoError(t, err)
		assert.Equal(t, "host2", second.Name)
		assert.Contains(t, shell(t, second, "test ! -e /used; ip -brief address show eth0"), "198.51.100.11/24")
		shell(t, second, "lxc project create other; lxc profile show default | lxc profile edit default --project other")
		other, err := second.Launch(ctx, "db", "--project", "other")
		require.NoError(t, err)
		assertAnswer(t, second, other.IPv4, lab.Answer{Instance: "db", Client: netip.MustParseAddr("10.20.1.1")})
	})

	t.Run("down leaves nothing", func(t *testing.T) {
		require.NotEmpty(t, traces(t, l.Name))
		require.NoError(t, lab.Down(l.Name))
		// An ended process stays listed until the machine's init reaps it.
		assert.EventuallyWithT(t, func(c *assert.CollectT) { assert.Empty(c, traces(t, l.Name)) }, patience, tick)
		assert.NoError(t, lab.Down(l.Name))
		_, err := lab.Open(l.Name)
		assert.ErrorContains(t, err, "not up")
	})
}

// pesterDaemon sends each thread of the outer LXD the signal that an ending child would, until the test ends.
func pesterDaemon(t *testing.T, l *lab.Lab) {
	t.Helper()
	pid, err := l.DaemonPID()
	require.NoError(t, err)
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(tick / 2) {
			threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
			for _, thread := range threads {
				id, _ := strconv.Atoi(thread.Name())
				_ = syscall.Tgkill(pid, id, syscall.SIGCHLD) // It may have ended.
			}
		}
	}()
}

type nodeOrGuest interface {
	Shell(ctx context.Context, script string) (string, error)
}

func shell(t *testing.T, in nodeOrGuest, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	stdout, err := in.Shell(ctx, script)
	require.NoError(t, err, stdout)
	return stdout
}

func assertAnswer(t *testing.T, from lab.Dialer, to netip.Addr, want lab.Answer) {
	t.Helper()
	got, err := lab.Greeting(t.Context(), from, netip.AddrPortFrom(to, 80).String())
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func askUDP(t *testing.T, from lab.Dialer, to netip.AddrPort) string {
	t.Helper()
	conn, err := from.Dial(t.Context(), "udp", to.String())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, "hello")
	require.NoError(t, err)
	reply := make([]byte, 128)
	length, err := conn.Read(reply)
	require.NoError(t, err)
	return string(reply[:length])
}

// traces lists the directories, cgroups, processes and mounts that bear the lab's name.
func traces(t *testing.T, name string) []string {
	t.Helper()
	mark := "hostnet-lab-" + name
	var found []string
	for _, parent := range []string{"/var/lib", "/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if _, err := os.Stat(filepath.Join(parent, mark)); err == nil {
			found = append(found, filepath.Join(parent, mark))
		}
	}
	files, err := filepath.Glob("/proc/[0-9]*/cgroup")
	assert.NoError(t, err)
	for _, file := range append(files, "/proc/self/mountinfo") {
		if text, _ := os.ReadFile(file); strings.Contains(string(text), mark) {
			found = append(found, file)
		}
	}
	return found
}
