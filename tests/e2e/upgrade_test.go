package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/src/report"
	"lxd-hostnet/tests/rig"
)

// releasedConfig has values that a stricter parser would refuse: a netmask that is read as an address, a comment with no
// space before it, and a project in another case.
const releasedConfig = `bridge-nic: auto
expose-method: proxy
expose: |
  8080 -> Default/web:80#the site
  8081 -> web:443 from 198.51.100.99
  -> web:22 from none
firewall-allowlist: 203.0.113.0/24 192.0.2.0 255.255.255.0
`

func TestHostThatTheLastReleaseSetUpIsUpgradedRebootedAndReset(t *testing.T) {
	host, remote, neighbour := setUp(t)
	current := host.UseReleased()
	host.Start("web")
	ctl := host.StartController("ctl", "--network", "lxdbr0")
	workstation := newWorkstation(t, host)
	currentOnWorkstation := workstation.UseReleased()
	host.Put("/etc/hostnet/config.yaml", releasedConfig, 0o644)
	network, before, workstationBefore := online(t, host), host.Snapshot(), workstation.Snapshot()

	host.Sh("hostnet install; hostnet apply; hostnet expose-controller --allow %s", workstation.IPv4)
	workstation.Must(asUser("sudo hostnet connect cloud --persist")...)
	lan := host.Start("lan")
	rig.SoonReaches(t, remote, rig.At(lan.IPv4, 80), "lan")
	accessIsAsConfigured := func() {
		t.Helper()
		rig.SoonReaches(t, remote, host.At(8080), "web")
		rig.SoonReaches(t, neighbour, host.At(8081), "web")
		rig.SoonReaches(t, remote, rig.At(host.Find("lan").IPv4, 80), "lan")
		rig.SoonReaches(t, workstation, rig.At(ctl.IPv4, 17070), "ctl")
		rig.CannotReach(t, remote, host.At(8081), host.At(17070))
		host.Idle()
	}
	accessIsAsConfigured()
	refused := rig.NeverReaches(t, neighbour, host.At(8080), host.At(17070), rig.At(lan.IPv4, 80))
	allowlist, stream := host.Status().Allowlist, rig.Open(t, remote, host.At(8080))

	host.Sh("%[1]s install; cp --remove-destination %[1]s /usr/local/bin/hostnet", current)
	accessIsAsConfigured()
	require.NoError(t, stream.Echo(rig.Patience), "an upgrade cuts nothing")
	require.Equal(t, allowlist, host.Status().Allowlist)
	require.Empty(t, rig.JSON[report.Applied](host, "hostnet", "apply").Changes, "the file means what it did")

	host.Restart()
	accessIsAsConfigured()
	refused()

	// The released client follows what the upgraded host publishes.
	host.Sh("lxc delete -f ctl")
	ctl = host.StartController("ctl", "--network", "lxdbr0")
	accessIsAsConfigured()
	require.Contains(t, workstation.Must(currentOnWorkstation, "connect"), "cloud (persistent)\n  "+ctl.IPv4.String())
	workstation.Must(currentOnWorkstation, "disconnect")
	require.Equal(t, workstationBefore, workstation.Snapshot())

	// LXD itself has turned on hairpin mode for the device that it started at boot, which lasts as long as the port.
	host.Sh("lxc delete -f lan; hostnet reset; lxc restart -f web")
	keepsLayer3(t, host, network)
	require.Equal(t, sortedLines(before), sortedLines(host.Snapshot()))
}

func TestResetByTheLastReleaseIsNotUndoneFromTheBackups(t *testing.T) {
	host, remote, _, _ := guardedWeb(t)
	current := host.UseReleased()
	host.Sh("hostnet reset; %[1]s install; %[1]s apply", current)
	rig.CannotReach(t, remote, host.At(8080))
}

func TestHostOnTheLastReleaseIsAPeerOfANewOne(t *testing.T) {
	t.Parallel()
	old, upgraded := newSite(t, true, 1), newSite(t, true, 1)
	rig.CannotReach(t, old.guests[0], rig.At(upgraded.guests[0].IPv4, 80))
	old.UseReleased()
	for _, pair := range [][2]*site{{old, upgraded}, {upgraded, old}} {
		host, peer := pair[0], pair[1]
		host.Must("hostnet", "install")
		host.Apply("mode=routed", "firewall-allowlist=none", fmt.Sprintf("peers=%s=%s", peer.IPv4, peer.BridgeIPv4.Masked()))
	}
	requireMesh(t, old, upgraded)
	requireWay(t, upgraded.Machine, 1, report.Tunneled)
}
