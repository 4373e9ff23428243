package bench

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

// flushAndWait prints the microseconds from a flush until nftables announces that the filter is hooked in again.
const flushAndWait = `
import subprocess, time
monitor = subprocess.Popen(["timeout", "50", "stdbuf", "-oL", "nft", "monitor", "new", "rules"], stdout=subprocess.PIPE, text=True)
time.sleep(.3)
started = time.monotonic()
subprocess.run(["iptables", "-t", "mangle", "-F"], check=True)
assert any("ip mangle FORWARD" in line for line in monitor.stdout)
print(int((time.monotonic() - started) * 1e6))
monitor.terminate()
`

// BenchmarkRepair compares the time to repair a flushed filter on a host in trouble with that on a healthy one.
func BenchmarkRepair(b *testing.B) {
	const pairsPerRun = 2
	results := newTable(b)
	neighbour := rig.NewNeighbour(b)
	troubled, healthy := newSite(b, "true"), newSite(b, "true")
	for _, s := range []site{troubled, healthy} {
		neighbour.RouteTo(s.Machine)
		s.Must("hostnet", "install")
		s.Apply("expose=8080 -> "+s.guest.Name+":80", "firewall-allowlist=203.0.113.0/24")
	}
	repair := func(s site) func() float64 {
		return func() float64 {
			microseconds, err := strconv.ParseFloat(s.Sh("python3 -c '%s'", flushAndWait), 64)
			require.NoError(b, err)
			requireClosed(b, neighbour, rig.At(s.guest.IPv4, 80))
			return microseconds / float64(time.Millisecond/time.Microsecond)
		}
	}
	for _, trouble := range []struct {
		name, start, end string
		target
	}{
		{"on another healthy host", "true", "true", none},
		{"with LXD hung", "systemctl kill --kill-whom=main -s STOP lxd.service", "systemctl kill --kill-whom=main -s CONT lxd.service", atMost(2)},
		{
			"while a change waits", "systemd-run -q hostnet apply --confirm --set rollback-timeout=1800 --set firewall-allowlist=203.0.113.7; " +
				"timeout 60 sh -c 'until test -e /var/lib/hostnet/change.open/confirm.wait; do sleep .1; done'", "hostnet confirm", atMost(2),
		},
	} {
		troubled.Sh("%s", trouble.start)
		var c comparison
		c.measure(*runs*pairsPerRun, repair(troubled), repair(healthy))
		troubled.Sh("%s", trouble.end)
		results.add(&c, "Repairing a flushed filter "+trouble.name+", ms", "On a healthy host", 0, trouble.target)
	}
}
