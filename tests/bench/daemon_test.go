package bench

import (
	"context"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"lxd-hostnet/tests/lab"
	"lxd-hostnet/tests/rig"
)

// BenchmarkLaunch compares how soon a new instance answers through its forward with how soon one answers its host, where there is no hostnet.
func BenchmarkLaunch(b *testing.B) {
	const pairsPerRun = 2
	results := newTable(b)
	from, ours, plain := rig.Shared(b, "neighbour"), newSite(b, "true"), newSite(b, "true")
	ours.Must("hostnet", "install")
	ours.Must("hostnet", "apply", "-c", ours.writeConfig(1, 80, 1, from.IPv4))

	fromHost := func(s site) func() float64 {
		return func() float64 { return s.timeLaunch(b, s, func(guest netip.Addr) string { return rig.At(guest, 80) }) }
	}
	var c comparison
	c.measure(*runs*pairsPerRun, func() float64 {
		return ours.timeLaunch(b, from, func(netip.Addr) string { return ours.At(lastPort) })
	}, fromHost(plain))
	results.add(&c, "Launch until reachable through the forward, ms", "Until reachable from the host", 0, atMost(1.1))

	var noise comparison
	twin := newSite(b, "true")
	noise.measure(*runs*pairsPerRun, fromHost(twin), fromHost(plain))
	results.add(&noise, "The same baseline on a second host, ms", "Until reachable from the host", 0, none)
}

// timeLaunch replaces the site's guest, and returns the milliseconds from `lxc launch` to its first answer.
// Only the client sends it anything, so the measurement gives the daemon no hint.
func (s site) timeLaunch(b *testing.B, from lab.Dialer, addressOf func(guest netip.Addr) string) float64 {
	const pollInterval, attempt, calm = 5 * time.Millisecond, 50 * time.Millisecond, time.Second
	s.Must("lxc", "delete", "--force", s.guest.Name)
	time.Sleep(calm)
	ctx, cancel := context.WithTimeout(b.Context(), rig.Patience)
	defer cancel()
	launch := s.Command(ctx, "lxc", "launch", "--quiet", lab.GuestImage, s.guest.Name)
	started := time.Now()
	require.NoError(b, launch.Start())
	defer func() { require.NoError(b, launch.Wait()) }()
	for leased := (netip.Addr{}); ; time.Sleep(pollInterval) {
		require.NoError(b, ctx.Err(), "%s never answered", s.guest.Name)
		if !leased.IsValid() {
			if leased = leaseOf(s.guest); !leased.IsValid() {
				continue
			}
		}
		brief, cancel := context.WithTimeout(ctx, attempt)
		answer, err := lab.Greeting(brief, from, addressOf(leased))
		if cancel(); err == nil {
			require.Equal(b, s.guest.Name, answer.Instance)
			return time.Since(started).Seconds() * 1e3
		}
	}
}

// leaseOf returns the guest's IPv4 address, if it runs and has one.
func leaseOf(guest *lab.Guest) (leased netip.Addr) {
	_ = guest.InNetwork(func() error {
		addresses, err := netlink.AddrList(nil, netlink.FAMILY_V4)
		for _, address := range addresses {
			if addr, _ := netip.AddrFromSlice(address.IP.To4()); address.Label == "eth0" && addr.IsPrivate() {
				leased = addr
			}
		}
		return err
	})
	return leased
}

// BenchmarkDaemonMemory compares the daemon, while it keeps 1,000 forwards, with the process of one userspace proxy device.
func BenchmarkDaemonMemory(b *testing.B) {
	// The samples span several of the daemon's looks at the host.
	const samplesPerRun, interval = 8, 500 * time.Millisecond
	results := newTable(b)
	from, ours, plain := rig.Shared(b, "neighbour"), newSite(b, "true"), newSite(b, "true")
	plain.addProxy(80)
	ours.Must("hostnet", "install")
	ours.Must("hostnet", "apply", "-c", ours.writeConfig(manyForwards, 80, 1, from.IPv4))
	// The daemon must have loaded the rules itself.
	ours.Sh("iptables -t nat -F PREROUTING")
	rig.SoonReaches(b, from, ours.At(lastPort), ours.guest.Name)
	rig.SoonReaches(b, from, plain.At(lastPort), plain.guest.Name)
	daemon, proxy := ours.Sh("systemctl show --value -p MainPID hostnet"), plain.Sh("pgrep -f 'lxd [f]orkproxy'")

	var resident, anonymous comparison
	var held, proxied map[string]float64
	for range *runs * samplesPerRun {
		time.Sleep(interval)
		held, proxied = memoryOf(b, ours.Machine, daemon), memoryOf(b, plain.Machine, proxy)
		resident.add(held["VmRSS"], proxied["VmRSS"])
		anonymous.add(held["RssAnon"], proxied["RssAnon"])
	}
	results.add(&resident, "The daemon with 1,000 forwards, resident MiB", "One userspace proxy device", 1, less)
	results.add(&anonymous, "The same, without mapped files", "One userspace proxy device", 1, none)
	fmt.Printf("%s: the daemon's peak was %.1f MiB, and the proxy's %.1f\n", b.Name(), held["VmHWM"], proxied["VmHWM"])
}

// memoryOf returns the sizes in the status of some processes, summed, in MiB.
func memoryOf(b *testing.B, host *rig.Machine, pids string) map[string]float64 {
	sizes := map[string]float64{}
	for pid := range strings.FieldsSeq(pids) {
		for line := range strings.Lines(host.Must("cat", "/proc/"+pid+"/status")) {
			if words := strings.Fields(line); len(words) == 3 && words[2] == "kB" {
				size, err := strconv.ParseFloat(words[1], 64)
				require.NoError(b, err)
				sizes[strings.TrimSuffix(words[0], ":")] += size / 1024
			}
		}
	}
	require.Positive(b, sizes["VmRSS"])
	return sizes
}
