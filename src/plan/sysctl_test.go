package plan

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/src/facts"
)

func requireModuleComesFirst(t *testing.T, steps []Step) {
	t.Helper()
	rule := slices.IndexFunc(steps, func(step Step) bool {
		load, is := step.(LoadTable)
		return is && load.Table.MatchesBridgePorts()
	})
	require.GreaterOrEqual(t, rule, 0, "the case needs a rule that matches a port")
	require.Contains(t, steps[:rule], LoadBridgeNetfilter{})
}

func TestBridgeNetfilterIsLoadedBeforeTheKernelWouldLoadItForARule(t *testing.T) {
	t.Run("for the filter", func(t *testing.T) {
		p := build(office, onOwnBridge(":FORWARD ACCEPT"))
		requireModuleComesFirst(t, p.Steps)
	})
	t.Run("for an accept", func(t *testing.T) {
		requireModuleComesFirst(t, build(toWeb, onOwnBridge(":FORWARD DROP")).Steps)
	})
	t.Run("at boot, before the bridge exists", func(t *testing.T) {
		h := onOwnBridge(":FORWARD ACCEPT")
		earlier := build(office, h)
		h.Links, h.LXD, h.BootID = h.Links[:1], nil, "boot-2"
		requireModuleComesFirst(t, next(earlier, office, h).Steps)
	})
	t.Run("in a repair without the lock", func(t *testing.T) {
		h := onOwnBridge(":FORWARD ACCEPT")
		missing := Missing(build(office, h).Filter, h)
		requireModuleComesFirst(t, missing)
		assert.Contains(t, missing, SetSwitch{Switch: facts.FilterTagged, On: true}, "it comes with the module, and starts off")
	})
}

func TestBridgeNetfilterIsLeftAloneWhereItIsLoadedOrNotNeeded(t *testing.T) {
	assert.NotContains(t, build(office+toWeb, host(web())).Steps, LoadBridgeNetfilter{})

	h := onOwnBridge(":FORWARD ACCEPT")
	h.Switches = map[facts.Switch]bool{facts.FilterTagged: false}
	p := build(office, h)
	assert.NotContains(t, p.Steps, LoadBridgeNetfilter{})
	assert.NotContains(t, Missing(p.Filter, h), LoadBridgeNetfilter{})
}
