package bench

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

var pingRate = flag.Int("ping-rate", 1000, "pings a second, in each family")

const (
	// lead and tail are how long the pings run before a change, and after the host has settled.
	lead = 200 * time.Millisecond
	tail = time.Second

	staticNetplan = `network:
  version: 2
  ethernets:
    eth0:
      accept-ra: false
      addresses: [%s/24, "%s/64"]
      nameservers: {addresses: [198.51.100.1]}
      routes: [{to: default, via: 198.51.100.1}, {to: default, via: "2001:db8::1"}]
`
)

// move is one way to move the host's addresses to a link, and what it has cost.
type move struct {
	tool, direction, link, script string

	lost4, lost6, slowest, took series
	sent, cutStreams            int
}

// netplanApply swaps the files. --state has netplan delete a bridge that they no longer define.
func netplanApply(from, to string) string {
	return fmt.Sprintf("cp /opt/%s/etc/netplan/* /etc/netplan; netplan apply --state /opt/%s", to, from)
}

// BenchmarkBridge counts the pings that a host loses while its only NIC is bridged, and while that is undone.
func BenchmarkBridge(b *testing.B) {
	for _, addressing := range []string{"static", "dhcp"} {
		b.Run(addressing, func(b *testing.B) {
			host, neighbour := rig.NewHost(b), rig.Shared(b, "neighbour")
			if addressing == "static" {
				host.Netplan(map[string]string{"50-static.yaml": fmt.Sprintf(staticNetplan, host.IPv4, host.IPv6)})
			}
			host.Serve("sshd", "22")
			host.Sh(`hostnet install; mkdir -p /opt/{plain,bridged}/etc; cp -a /etc/netplan /opt/plain/etc
				hostnet netplan --from /etc/netplan --nic eth0 --mac %s --to /opt/bridged/etc/netplan`, host.MAC)
			ours := []*move{
				{tool: "hostnet", direction: "bridging", link: "hostnetbr0", script: "hostnet apply --set mode=bridge --set bridge-nic=eth0"},
				{tool: "hostnet", direction: "undoing", link: "eth0", script: "hostnet apply --set mode=nat"},
			}
			theirs := []*move{
				{tool: "netplan", direction: "bridging", link: "hostnetbr0", script: netplanApply("plain", "bridged")},
				{tool: "netplan", direction: "undoing", link: "eth0", script: netplanApply("bridged", "plain")},
			}
			for range *runs {
				for _, m := range append(ours, theirs...) {
					m.measure(b, host, neighbour)
				}
			}
			for i, m := range ours {
				m.report(b)
				theirs[i].report(b)
				if m.cutStreams > 0 || m.lost4.sum() > theirs[i].lost4.sum()/10 || m.lost6.sum() > theirs[i].lost6.sum()/10 {
					b.Errorf("%s must cut no stream, and lose at most a tenth of the pings that netplan apply loses", m.direction)
				}
			}
		})
	}
}

func (m *move) measure(b *testing.B, host, neighbour *rig.Machine) {
	survived := converse(b, rig.Open(b, neighbour, host.At(22)))
	stop4, stop6 := rig.Ping(b, neighbour, host.IPv4, *pingRate), rig.Ping(b, neighbour, host.IPv6, *pingRate)
	time.Sleep(lead)
	started := time.Now()
	host.Sh("%s", m.script)
	m.took = append(m.took, float64(time.Since(started).Milliseconds()))
	rig.Eventually(b, func() error {
		_, err := host.Shell(b.Context(), fmt.Sprintf(`ip -o addr show %[1]s | grep -F ' %[2]s/'; ip -o addr show %[1]s -tentative | grep -F ' %[3]s/'
			ip -6 route show default dev %[1]s | grep .; networkctl list %[1]s | grep configured`, m.link, host.IPv4, host.IPv6))
		return err
	})
	time.Sleep(tail)

	var v4, v6 rig.Pings
	var stopping sync.WaitGroup
	stopping.Go(func() { v6 = stop6() })
	v4 = stop4()
	stopping.Wait()
	m.lost4, m.lost6, m.sent = append(m.lost4, float64(v4.Lost)), append(m.lost6, float64(v6.Lost)), m.sent+v4.Sent
	m.slowest = append(m.slowest, float64(max(v4.Slowest, v6.Slowest).Milliseconds()))
	if !survived() {
		m.cutStreams++
	}
	require.Less(b, v4.Lost, v4.Sent, "no ping was answered")
}

// converse keeps a stream busy. The returned function stops that, and reports whether every line came back.
func converse(b *testing.B, stream *rig.Stream) func() bool {
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	ended := make(chan error, 1)
	go func() {
		var err error
		for ; err == nil && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			err = stream.Echo(10 * time.Second)
		}
		ended <- err
	}()
	return func() bool {
		cancel()
		defer stream.Close()
		return <-ended == nil && stream.Echo(10*time.Second) == nil
	}
}

func (m *move) report(b *testing.B) {
	// A benchmark's log is cut after ten lines, so the figures are printed.
	fmt.Printf("%s %s %s: lost IPv4 %s, IPv6 %s; in all %.0f and %.0f of %d each; slowest reply %s ms; took %s ms; %d streams cut\n",
		b.Name(), m.tool, m.direction, m.lost4, m.lost6, m.lost4.sum(), m.lost6.sum(), m.sent, m.slowest, m.took, m.cutStreams)
	b.ReportMetric(m.lost4.median(), m.tool+"-"+m.direction+"-lost")
}
