package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/agent"
	"lxd-hostnet/tests/rig"
)

// BenchmarkUpdateStatus compares the hook, when it has nothing to do, with `lxc list`. Each instance has a forward.
func BenchmarkUpdateStatus(b *testing.B) {
	const instances, pairsPerRun = 20, 5
	results := newTable(b)
	from, host := rig.Shared(b, "neighbour"), rig.NewHost(b)
	var lines []string
	for i := range instances {
		lines = append(lines, fmt.Sprintf("%d -> %s:80", hostPort(i), host.Start(fmt.Sprint("web", i)).Name))
	}
	model := rig.NewModel(b, agent.Options{})
	unit := rig.Deploy(model, "lxd-hostnet", host, map[string]string{"expose": strings.Join(lines, "\n"), "firewall-allowlist": from.IPv4.String()})
	require.NoError(b, model.Settle(b.Context()))
	host.Settled()
	for i := range instances {
		rig.Reaches(b, from, host.At(hostPort(i)), fmt.Sprint("web", i))
	}
	require.Equal(b, instances, strings.Count(host.Must("lxc", "list"), "RUNNING"))
	unit.Refreshed().Is("active")

	before, hooks := host.Snapshot(), len(unit.History())
	var c comparison
	c.measure(*runs*pairsPerRun, func() float64 {
		started := time.Now()
		unit.Refreshed()
		return time.Since(started).Seconds() * 1e3
	}, func() float64 { return costOf(b, host, "lxc", "list").milliseconds })
	require.Len(b, unit.History(), hooks+len(c.ratios))
	require.Equal(b, before, host.Snapshot(), "the hook had something to do")

	var noise comparison
	list := func() float64 { return costOf(b, host, "lxc", "list").milliseconds }
	noise.measure(*runs*pairsPerRun, list, list)

	host.Must("lxc", "stop", "--force", "web7")
	unit.Refreshed().Is("active", "web7") // so the hook does look
	results.add(&c, "`update-status` with 20 instances, ms", "`lxc list`", 0, atMost(1.3))
	results.add(&noise, "`lxc list`, ms", "Itself", 0, none)
}
