package bench

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

// Each script makes three changes a second, none of which concerns hostnet.
const (
	changeRules = `nft 'add table inet other; add chain inet other in { type filter hook input priority 5; }'
		for i in $(seq 3000); do nft add rule inet other in ip saddr 192.0.2.1 drop; sleep .33; nft flush chain inet other in; sleep .33; done`
	changeNeighbours = `for i in $(seq 6000); do ip neigh replace 169.254.7.$((i % 200 + 1)) lladdr 02:00:00:00:$((i % 89 + 10)):01 dev lxdbr0; sleep .33; done`
)

// keep runs a script on the host until that goes.
func (s site) keep(script string) {
	s.Put("/root/busy.sh", script, 0o600)
	s.Must("systemd-run", "-q", "--unit", "busy", "bash", "-e", "/root/busy.sh")
}

// daemonTime is the CPU time of the daemon and its children so far.
func (s site) daemonTime(b *testing.B) time.Duration {
	used, err := strconv.Atoi(s.Sh("sed -n 's/^usage_usec //p' /sys/fs/cgroup/system.slice/hostnet.service/cpu.stat"))
	require.NoError(b, err)
	return time.Duration(used) * time.Microsecond
}

// BenchmarkDaemonCPU watches five hosts over the same windows, each of which spans two of the daemon's looks.
func BenchmarkDaemonCPU(b *testing.B) {
	const window, settling = 20 * time.Second, 25 * time.Second
	results := newTable(b)
	from := rig.Shared(b, "neighbour")
	running := func(forwards int) site {
		s := newSite(b, "hostnet install")
		s.Must("hostnet", "apply", "-c", s.writeConfig(forwards, 80, 1, from.IPv4))
		return s
	}
	sites := []site{running(10), running(10), running(10), running(10), running(manyForwards)}
	sites[2].keep(changeRules)
	sites[3].keep(changeNeighbours)
	time.Sleep(settling)

	comparisons := make([]comparison, len(sites))
	for range *runs {
		before, started := make([]time.Duration, len(sites)), make([]time.Time, len(sites))
		for i, s := range sites {
			before[i], started[i] = s.daemonTime(b), time.Now()
		}
		time.Sleep(window)
		percent := make([]float64, len(sites))
		for i, s := range sites {
			percent[i] = 100 * (s.daemonTime(b) - before[i]).Seconds() / time.Since(started[i]).Seconds()
			comparisons[i].add(percent[i], percent[0])
		}
	}
	for _, s := range sites[2:4] {
		s.Sh("systemctl is-active busy; iptables -t nat -F")
		rig.SoonReaches(b, from, s.At(lastPort), s.guest.Name) // so the daemon does still watch
	}
	const quiet = "A quiet host with 10 forwards"
	results.add(&comparisons[1], "% of a core, on a second such host", quiet, 2, none)
	results.add(&comparisons[2], "With three foreign nftables changes a second", quiet, 2, moreByAtMost(1))
	results.add(&comparisons[3], "With three unrelated neighbour changes a second", quiet, 2, moreByAtMost(1))
	results.add(&comparisons[4], "With 1,000 forwards", quiet, 2, atMost(1.5))
}

// BenchmarkApplyOnABusyHost changes the allowlist of 1,000 forwards, beside a running daemon.
func BenchmarkApplyOnABusyHost(b *testing.B) {
	results := newTable(b)
	from := rig.Shared(b, "neighbour")
	sites := []site{newSite(b, "hostnet install"), newSite(b, "hostnet install"), newSite(b, "hostnet install")}
	sites[2].keep(changeRules)
	sources := 0
	apply := func(s site) func() float64 {
		return func() float64 {
			sources++
			file := s.writeConfig(manyForwards, 80, sources, from.IPv4)
			time.Sleep(time.Second) // for the other host's daemon to come to rest
			return costOf(b, s.Machine, "hostnet", "apply", "-c", file).milliseconds
		}
	}
	for _, s := range sites {
		apply(s)()
	}
	var busy, twin comparison
	busy.measure(*runs, apply(sites[2]), apply(sites[0]))
	twin.measure(*runs, apply(sites[1]), apply(sites[0]))
	sites[2].Sh("systemctl is-active busy")
	rig.Reaches(b, from, sites[2].At(lastPort), sites[2].guest.Name)
	results.add(&busy, "`apply` on 1,000 forwards, with three foreign nftables changes a second, ms", "A quiet host", 0, atMost(1.5))
	results.add(&twin, "The same on a second quiet host", "A quiet host", 0, none)
}
