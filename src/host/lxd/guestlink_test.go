package lxd

import (
	"testing"

	"github.com/canonical/lxd/shared/api"
	"github.com/stretchr/testify/assert"
)

func TestNICHasTheNameThatItsGuestGivesIt(t *testing.T) {
	const mac = "00:16:3e:00:00:01"
	vm := api.Instance{
		Type: string(api.InstanceTypeVM), StatusCode: api.Running, Config: map[string]string{"volatile.eth0.hwaddr": mac},
		ExpandedDevices: map[string]map[string]string{"eth0": {"type": "nic", "nictype": "bridged", "parent": "br0", "name": "eth0"}},
	}
	bare := api.InstanceStateNetwork{Hwaddr: mac}
	addressed := api.InstanceStateNetwork{Hwaddr: mac, Addresses: []api.InstanceStateNetworkAddress{{Address: "10.20.0.8"}}}
	for want, links := range map[string]map[string]api.InstanceStateNetwork{
		"enp5s0": {"docker0": {Hwaddr: "02:42:00:00:00:01"}, "enp5s0": bare},
		"lan":    {"enp5s0": bare, "lan": addressed},
		"eth0":   {"$(id)": addressed},
	} {
		assert.Equal(t, want, toInstance(vm, &api.InstanceState{StatusCode: api.Running, Network: links}, nil).NICs[0].Name)
	}
}

func TestARepluggedNICIsUpOnlyWithItsOwnMAC(t *testing.T) {
	const own, other = "00:16:3e:08:23:2f", "0a:80:cd:18:97:84"
	with := func(mac, state string) *api.InstanceState {
		return &api.InstanceState{Network: map[string]api.InstanceStateNetwork{"lo": {State: "up"}, "eth0": {Hwaddr: mac, State: state}}}
	}
	assert.True(t, isUp(with(own, "up"), own))
	assert.False(t, isUp(with(own, "down"), own))
	assert.False(t, isUp(with(other, "down"), own))
}
