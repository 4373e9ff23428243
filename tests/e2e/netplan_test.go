package e2e

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

// netplanGenerates runs the real netplan on a root. It returns each networkd file's sections, where
// a route or a rule is one entry, and any other setting is one of its own: "[Link] MTUBytes=9000".
func netplanGenerates(m *rig.Machine, root string) map[string][]string {
	m.Must("netplan", "generate", "--root-dir", root)
	units := map[string][]string{}
	for file := range strings.FieldsSeq(m.Sh("ls %s/run/systemd/network/*", root)) {
		name := strings.TrimPrefix(path.Base(file), "10-netplan-")
		for section := range strings.SplitSeq(m.Sh("cat %s", file), "\n\n") {
			lines := strings.Split(strings.TrimSpace(section), "\n")
			if lines[0] == "[Route]" || lines[0] == "[RoutingPolicyRule]" {
				lines = []string{lines[0], strings.Join(lines[1:], " ")}
			}
			for _, setting := range lines[1:] {
				units[name] = append(units[name], lines[0]+" "+setting)
			}
		}
	}
	return units
}

func TestNetplanGeneratesTheBridgeWithNoSettingLost(t *testing.T) {
	t.Parallel()
	machine := rig.NewRemote(t)
	const mac = "00:00:5e:00:53:01"
	for name, c := range map[string]struct {
		nic, id      string
		files        map[string]string
		port, bridge []string
	}{
		"match and set-name": {
			nic: "lan0", id: "uplink",
			files:  map[string]string{"50": `ethernets: {uplink: {match: {macaddress: "` + mac + `"}, set-name: lan0, dhcp4: true, dhcp-identifier: mac, dhcp4-overrides: {route-metric: 50}}}`},
			port:   []string{"[Match] PermanentMACAddress=" + mac, "[Match] Name=lan0"},
			bridge: []string{"[Network] DHCP=ipv4", "[DHCP] ClientIdentifier=mac", "[Network] IPv6AcceptRA=yes"},
		},
		"several files": {
			nic: "eno1", id: "eno1",
			files: map[string]string{
				"50": `ethernets: {eno1: {dhcp4: true, addresses: [198.51.100.10/24], nameservers: {addresses: [198.51.100.53], search: [lab]}}}`,
				"90": `ethernets: {eno1: {dhcp4: false, accept-ra: false, routes: [{to: default, via: 198.51.100.1, table: 120}], routing-policy: [{from: 198.51.100.10/32, table: 120}]}}`,
				"95": `ethernets: {ens2: {virtual-function-count: 8, embedded-switch-mode: switchdev}}`,
			},
			bridge: []string{"[Network] Address=198.51.100.10/24", "[Network] DNS=198.51.100.53", "[Network] IPv6AcceptRA=no", "[RoutingPolicyRule] From=198.51.100.10/32 Table=120"},
		},
		"a bond with jumbo frames and a VLAN on top": {
			nic: "bond0", id: "bond0",
			files: map[string]string{"50": `ethernets: {a: {}, b: {}}, vlans: {v7: {id: 7, link: bond0, dhcp4: true}},
				bonds: {bond0: {interfaces: [a, b], parameters: {mode: 802.3ad}, mtu: 9000, addresses: [10.30.0.5/24]}}`},
			port:   []string{"[Link] MTUBytes=9000", "[Network] VLAN=v7"},
			bridge: []string{"[Link] MTUBytes=9000", "[Network] Address=10.30.0.5/24"},
		},
		"a VLAN under a NetworkManager default": {
			nic: "v7", id: "v7",
			files:  map[string]string{"50": `renderer: NetworkManager, ethernets: {a: {renderer: networkd}}, vlans: {renderer: networkd, v7: {id: 7, link: a, dhcp6: true}}`},
			bridge: []string{"[Network] DHCP=ipv6"},
		},
		"a host route with an on-link gateway": {
			nic: "eno1", id: "eno1",
			files: map[string]string{"50": `ethernets: {eno1: {addresses: [203.0.113.10/32, "2001:db8::10/128"],
				routes: [{to: default, via: 198.51.100.1, on-link: true}, {to: default, via: "fe80::1", on-link: true}]}}`},
			bridge: []string{"[Network] Address=203.0.113.10/32", "[Route] Destination=0.0.0.0/0 Gateway=198.51.100.1 GatewayOnLink=true", "[Route] Destination=::/0 Gateway=fe80::1 GatewayOnLink=true"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := machine.On(t)
			dir := m.Sh("d=$(mktemp -d); mkdir -p $d/old/etc/netplan; echo $d")
			for rank, network := range c.files {
				m.Put(dir+"/old/etc/netplan/"+rank+".yaml", "network: {"+strings.ReplaceAll(network, "\t", " ")+"}\n", 0o600)
			}
			m.Must("hostnet", "netplan", "--from", dir+"/old", "--nic", c.nic, "--mac", mac, "--to", dir+"/new/etc/netplan")
			before, after := netplanGenerates(m, dir+"/old"), netplanGenerates(m, dir+"/new")

			port, bridge := after[c.id+".network"], after["hostnetbr0.network"]
			require.NotEmpty(t, before[c.id+".network"])
			assert.Subset(t, slices.Concat(port, bridge), before[c.id+".network"])
			assert.Subset(t, port, append(c.port, "[Network] Bridge=hostnetbr0", "[Network] LinkLocalAddressing=no"))
			assert.NotRegexp(t, `\] (Address|DHCP|DNS|IPv6AcceptRA)=|\[Rout`, strings.Join(port, "\n"))
			assert.Subset(t, bridge, c.bridge)
			assert.Subset(t, after["hostnetbr0.netdev"], []string{"[NetDev] MACAddress=" + mac, "[Bridge] STP=false", "[Bridge] ForwardDelaySec=0"})
			for _, setting := range bridge {
				if strings.HasPrefix(setting, "[Network] DHCP=") {
					assert.Contains(t, before[c.id+".network"], setting, "a later file's override is lost")
				}
			}
			for unit, settings := range before {
				if unit != c.id+".network" {
					assert.Equal(t, settings, after[unit], unit)
				}
			}
		})
	}
}
