package lab_test

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/lab"
	"lxd-hostnet/tests/lab/labtest"
)

func TestFanClusterOnRestrictedPorts(t *testing.T) {
	labtest.Require(t)
	ctx := t.Context()
	l, err := lab.Up(ctx, lab.Options{Name: fmt.Sprintf("fantest-%d", os.Getpid())})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Down()) })
	first, err := l.AddBareHost(ctx)
	require.NoError(t, err)
	second, err := l.AddBareHost(ctx)
	require.NoError(t, err)

	spare, foreign := netip.MustParseAddr("198.51.100.140"), netip.MustParseAddr("198.51.100.141")
	foreign6 := netip.MustParseAddr("2001:db8::141")
	pings := func(n *lab.Node, source string, target netip.Addr) bool {
		_, err := n.Run(ctx, "ping", "-c1", "-W2", "-I", source, target.String())
		return err == nil
	}
	addForeign := fmt.Sprintf("ip addr add %s/32 dev eth0", foreign)

	t.Run("a restricted port passes only the node's own addresses", func(t *testing.T) {
		shell(t, second, fmt.Sprintf("%s; ip addr add %s/32 dev eth0; ip addr add %s/128 dev eth0 nodad", addForeign, spare, foreign6))
		shell(t, second, "ip link add other link eth0 up type macvlan")
		sources := func() []bool {
			return []bool{
				pings(second, second.IPv4.String(), first.IPv4), pings(second, second.IPv6.String(), first.IPv6),
				pings(second, spare.String(), first.IPv4),
				pings(second, foreign.String(), first.IPv4), pings(second, foreign6.String(), first.IPv6),
				pings(second, "other", netip.MustParseAddr("fe80::ff:fe00:101")), // The router.
			}
		}
		require.Eventually(t, func() bool {
			return shell(t, second, "ip -6 addr show other -tentative") != ""
		}, patience, tick)
		require.Equal(t, []bool{true, true, true, true, true, true}, sources())
		require.NoError(t, first.RestrictPort(ctx))
		require.NoError(t, second.RestrictPort(ctx, spare))
		shell(t, second, "ip neigh flush all")
		assert.Equal(t, []bool{true, true, true, false, false, false}, sources())
		shell(t, second, fmt.Sprintf("ip link del other; ip addr del %s/32 dev eth0; ip addr del %s/32 dev eth0", spare, foreign))
	})

	require.NoError(t, first.FakeFan(ctx))
	require.NoError(t, second.FakeFan(ctx))
	require.NoError(t, first.FoundCluster(ctx))
	require.NoError(t, second.JoinCluster(ctx, first))
	one, err := first.Launch(ctx, "one")
	require.NoError(t, err)
	two, err := second.Launch(ctx, "two")
	require.NoError(t, err)

	reaches := func(t *testing.T, to *lab.Guest) {
		t.Helper()
		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			answer, err := lab.Greeting(ctx, one, to.IPv4.String()+":80")
			require.NoError(c, err)
			assert.Equal(c, lab.Answer{Instance: to.Name, Client: one.IPv4}, answer)
		}, patience, tick)
	}

	t.Run("guests of two members reach each other once the hosts are peers", func(t *testing.T) {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err := lab.Greeting(brief, one, two.IPv4.String()+":80")
		require.Error(t, err)
		require.NoError(t, second.FakeFan(ctx, first))
		reaches(t, two)
	})

	t.Run("the Fan and the filter outlast a reboot", func(t *testing.T) {
		require.NoError(t, second.Reboot(ctx))
		two, err := second.Guest(ctx, "", "two")
		require.NoError(t, err)
		assert.True(t, netip.MustParsePrefix("240.100.11.0/24").Contains(two.IPv4), two.IPv4)
		assert.NotContains(t, shell(t, first, "cat /var/lib/lxd/networks/lxdfan0/dnsmasq.leases"), " two ")
		reaches(t, two)
		shell(t, second, addForeign)
		assert.False(t, pings(second, foreign.String(), first.IPv4))
	})

	t.Run("the filter goes with the node", func(t *testing.T) {
		require.NoError(t, first.Remove(ctx))
		require.NoError(t, second.Remove(ctx))
		heir, err := l.AddBareHost(ctx)
		require.NoError(t, err)
		require.Equal(t, first.Name, heir.Name)
		shell(t, heir, addForeign)
		assert.True(t, pings(heir, foreign.String(), l.Node("neighbour").IPv4))
	})
}
