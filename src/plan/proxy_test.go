package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

const proxied = "expose-method=proxy " + toWeb

func TestNATModeIsUsedWhereLXDCanPinTheAddress(t *testing.T) {
	dual, vm, unmanaged := instance("web", "10.20.0.10", "fd42::10"), instance("web", "10.20.0.10", "fd42::10"), host(web())
	vm.VM, unmanaged.LXD.Networks[0].NoDHCP = true, true
	assert.Equal(t, []spec.Method{spec.Proxy, spec.ProxyUserspace}, build(proxied, host(dual)).Forwards[0].Methods())
	assert.Equal(t, []spec.Method{spec.Proxy}, build(proxied, host(vm)).Forwards[0].Methods())

	p := build(proxied, unmanaged)
	assert.Equal(t, []spec.Method{spec.ProxyUserspace}, p.Forwards[0].Methods())
	assert.Zero(t, stepsOf[SetProxies](p.Steps)[0].Pin)
	assert.Contains(t, p.Notes[0], "can't pin")
}

func TestAStaticAddressOfTheUsersIsNeverPinnedOrRemoved(t *testing.T) {
	static := web()
	static.NICs[0].Static = static.NICs[0].Addresses
	step := stepsOf[SetProxies](build(proxied, host(static)).Steps)[0]
	assert.True(t, step.Proxies[0].NAT)
	assert.Zero(t, step.Pin)
}

func TestAStoppedInstanceIsEditedOnlyToFreeItsStart(t *testing.T) {
	first := build(proxied, host(web()))
	given := stepsOf[SetProxies](first.Steps)[0]
	stopped := instance("web")
	stopped.Running, stopped.Proxies, stopped.AddressPin = false, given.Proxies, given.Pin
	stopped.NICs[0].Static = append(stopped.NICs[0].Static, given.Pin.Address)
	h := host(stopped)
	assert.Empty(t, stepsOf[SetProxies](next(first, proxied, h).Steps))

	serve(&h, "nginx", "8080")
	withdrawals := stepsOf[SetProxies](next(first, proxied, h).Steps)
	require.Len(t, withdrawals, 1)
	assert.Empty(t, withdrawals[0].Proxies)
	assert.Equal(t, facts.AddressPin{}, withdrawals[0].Pin)
}
