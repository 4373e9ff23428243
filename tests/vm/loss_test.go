//go:build vm

package vm

import (
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

const pingsPerSecond = 50

// While the kernel adds a port to a Linux bridge or removes it, the port is disabled, and br_handle_frame drops what arrives.
const (
	traceDrops = `cd /sys/kernel/tracing; : >trace
		echo 'protocol == 0x0800 || protocol == 0x86dd' >events/skb/kfree_skb/filter; echo 1 >events/skb/kfree_skb/enable`
	countDisabledPortDrops = `grep -c 'location=br_handle_frame[+ ]' /sys/kernel/tracing/trace || true`
)

// countLoss pings each watched address throughout a move, and prints the count.
// On a Linux bridge, no ping may be lost anywhere but at the disabled port.
func (u uplink) countLoss(t *testing.T, vm *rig.VM, move func()) {
	t.Helper()
	vm.Sh(traceDrops)
	var pingers []func() rig.Pings
	for _, w := range u.watched {
		pingers = append(pingers, rig.Ping(t, w.from, w.to, pingsPerSecond))
	}
	move()
	results := make([]rig.Pings, len(pingers))
	var stopping sync.WaitGroup
	for i, stop := range pingers {
		stopping.Go(func() { results[i] = stop() })
	}
	stopping.Wait()
	atPort, err := strconv.Atoi(vm.Sh(countDisabledPortDrops))
	require.NoError(t, err)

	lost, counts := 0, ""
	for i, pings := range results {
		lost += pings.Lost
		counts += fmt.Sprintf("%s %d of %d, ", u.watched[i].to, pings.Lost, pings.Sent)
		// A port that stayed disabled would account for any loss.
		assert.Less(t, pings.Lost, pings.Sent/10, "pings lost to %s", u.watched[i].to)
	}
	fmt.Printf("pings lost: %s: %s%d frames dropped at a disabled port\n", t.Name(), counts, atPort)
	if !u.ovs {
		assert.LessOrEqual(t, lost, atPort, "pings were lost elsewhere")
	}
}
