package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

func TestNoOptionDropsARestrictionThatItDoesNotName(t *testing.T) {
	host, remote, neighbour := setUp(t)
	host.StartController("ctl")
	api := host.At(17070)
	fresh := func(name string, test func(*testing.T, *rig.Machine)) {
		sharedHost{t, host}.run(name, func(t *testing.T, host *rig.Machine) {
			host.Sh("rm -rf /etc/hostnet; hostnet reset")
			test(t, host)
		})
	}

	fresh("the option is turned on after --allow", func(t *testing.T, host *rig.Machine) {
		host.Must("hostnet", "expose-controller", "--allow", remoteLink)
		for _, option := range []string{exposeController, "expose-controller=false", exposeController} {
			host.Apply(option)
			rig.CannotReach(t, neighbour, api)
		}
		rig.Reaches(t, remote, api, "ctl")
		host.Apply("expose-controller=false", allowRemote+","+neighbour.IPv4.String())
		require.Contains(t, host.Try("hostnet", "explain", neighbour.IPv4.String(), "ctl:17070").Stdout, "from when it was exposed")
		host.Apply(exposeController)
		rig.CannotReach(t, neighbour, api)
		host.Must("hostnet", "expose-controller", "--allow", "@allowlist")
		rig.Reaches(t, neighbour, api, "ctl")
	})
	fresh("the option is set to the false that it was", func(t *testing.T, host *rig.Machine) {
		host.Must("hostnet", "expose-controller", "--allow", remoteLink)
		rig.Reaches(t, remote, api, "ctl")
		host.Apply("expose-controller=false")
		rig.CannotReach(t, remote, api)
	})
	fresh("the file is wider than an earlier --set", func(t *testing.T, host *rig.Machine) {
		host.Put("/etc/hostnet/config.yaml", fmt.Sprintf("expose-controller: true\nfirewall-allowlist: [%s, %s]\n", remoteLink, neighbour.IPv4), 0o644)
		host.Apply(allowRemote)
		host.Try(rig.Sets("apply", "rollback-timeout=120")...)
		rig.CannotReach(t, neighbour, api)
		host.Refuses([]string{"rollback-timeout=120"}, "--set "+allowRemote, "without --set")
		host.Apply("rollback-timeout=120", allowRemote)
		rig.CannotReach(t, neighbour, api)
		host.Apply()
		rig.Reaches(t, neighbour, api, "ctl")
	})
}

func TestRestrictionFollowsItsInstance(t *testing.T) {
	host, remote, _ := setUp(t)
	neighbour := rig.NewNeighbour(t)
	neighbour.RouteTo(host)
	host.Sh("hostnet install; lxc project create other -c features.profiles=false -c features.images=false")
	cases := sharedHost{t, host}

	cases.run("a controller is renamed", func(t *testing.T, host *rig.Machine) {
		host.StartController("ctl")
		host.Apply(exposeController)
		host.Sh("hostnet expose-controller ctl --allow %s", remoteLink)
		refused := rig.NeverReaches(t, neighbour, host.At(17070), host.At(17071), host.At(2222))
		host.Idle()
		host.Sh("lxc stop -f ctl; lxc rename ctl boss; lxc start boss")
		rig.SoonReaches(t, remote, host.At(17070), "boss")
		rig.CannotReach(t, neighbour, rig.At(host.Find("boss").IPv4, 17070))
		refused()
		require.Contains(t, host.Status().String(), "boss keeps the restrictions of ctl")
	})

	cases.run("an instance is renamed, copied and moved, while the daemon is down", func(t *testing.T, host *rig.Machine) {
		host.Start("web")
		host.Apply("expose=-> web:22 from none")
		host.Idle()
		host.Sh(`systemctl stop hostnet; lxc stop -f web; lxc rename web old; lxc copy old twin; lxc copy old mover
			lxc move mover mover --target-project other; lxc start old twin; lxc start mover --project other; systemctl start hostnet`)
		host.Start("unrelated")
		mover, err := host.Guest(t.Context(), "other", "mover")
		require.NoError(t, err)
		old, twin := host.Find("old"), host.Find("twin")
		host.Idle()
		rig.SoonReaches(t, neighbour, rig.At(host.Find("unrelated").IPv4, 22), "unrelated")
		rig.Reaches(t, neighbour, rig.At(old.IPv4, 80), "old")
		rig.CannotReach(t, neighbour, rig.At(old.IPv4, 22), rig.At(old.IPv6, 22), rig.At(twin.IPv4, 22), rig.At(mover.IPv4, 22))

		host.Apply("expose=-> web:22 from none; -> twin:22 from any")
		rig.Reaches(t, neighbour, rig.At(twin.IPv4, 22), "twin")
		host.Idle()
		host.Sh("lxc config unset old user.hostnet.restricted-as") // as a snapshot from before would
		eventuallySays(t, host, "lxc config get old user.hostnet.restricted-as", "web")
		rig.CannotReach(t, neighbour, rig.At(old.IPv4, 22))
		host.Idle()
		host.Sh("%s", quotedCommand(t, host.Status().String(), "lxc config set old"))
		rig.SoonReaches(t, neighbour, rig.At(old.IPv4, 22), "old")
		rig.CannotReach(t, neighbour, rig.At(mover.IPv4, 22))
		host.Must("hostnet", "reset")
		require.NotContains(t, host.Snapshot(), "user.hostnet")
	})
}

func TestEveryNameThatLXDAllowsIsFiltered(t *testing.T) {
	host, remote, _ := setUp(t)
	neighbour := rig.NewNeighbour(t)
	cases := sharedHost{t, host}
	inProject := func(host *rig.Machine, project, name string) {
		host.Sh("lxc project create '%s' -c features.profiles=false -c features.images=false", project)
		host.Start(name, "--project", project)
	}

	cases.run("a project with a hash", func(t *testing.T, host *rig.Machine) {
		host.Start("a")
		inProject(host, "a#b", "c3")
		host.Apply("expose=80 -> a#b/c3:80 from " + remoteLink + " # the shop")
		rig.CannotReach(t, neighbour, host.At(80))
		rig.Reaches(t, remote, host.At(80), "c3")
	})
	cases.run("a project that differs from default in case", func(t *testing.T, host *rig.Machine) {
		host.Sh("lxc network set lxdbr0 dns.mode=none; lxc init -q guest web") // LXD's DNS has room for one of a name
		inProject(host, "Default", "web")
		host.Apply("expose=8080 -> Default/web:80; 8081 -> web:80")
		rig.Reaches(t, remote, host.At(8080), "web")
		rig.CannotReach(t, remote, host.At(8081))
	})
	cases.run("a network that starts with a dot", func(t *testing.T, host *rig.Machine) {
		host.Sh("lxc network create .br ipv4.address=10.98.0.1/24 ipv6.address=none")
		dotted := rig.At(host.Start("dotted", "--network", ".br").IPv4, 80)
		neighbour.Sh("ip route add 10.98.0.0/24 via %s", host.IPv4)
		rig.Reaches(t, neighbour, dotted, "dotted")
		host.Apply(allowRemote, "expose=8080 -> dotted:80")
		rig.Reaches(t, remote, host.At(8080), "dotted")
		rig.CannotReach(t, neighbour, dotted)
	})
}

func TestLANOnAClustersBridgeIsOutside(t *testing.T) {
	t.Parallel()
	host := rig.NewHost(t)
	web := host.Start("web")
	host.Sh(`lxc config set core.https_address %s; lxc cluster enable one; lxd waitready
		ip netns add lan; ip link add lan0 type veth peer name eth0 netns lan
		ip -n lan addr add %s/24 dev eth0; ip -n lan link set eth0 up; ip link set lan0 up
		lxc network set lxdbr0 bridge.external_interfaces=lan0 --target one`, host.At(8443), freeAddress(host, web))
	dial := "ip netns exec lan labnet dial --timeout 2s " + rig.At(web.IPv4, 80)
	eventuallySays(t, host, dial, "web ")
	host.Apply(allowRemote)
	require.Equal(t, 1, host.Try("sh", "-c", dial).Code)
}

func TestEveryPortOfAnInstanceIsFiltered(t *testing.T) {
	host, _, neighbour := setUp(t)
	host.Sh("sysctl -qw net.bridge.bridge-nf-call-ip{,6}tables=0")
	host.Apply(bridgeUplink, allowRemote)
	none := map[string]bool{"untagged": false, "vlan 0": false, "802.1ad vlan 0": false, "two tags": false}
	cases := sharedHost{t, host}

	cases.run("one with a host_name", func(t *testing.T, host *rig.Machine) {
		host.Sh("lxc init -q guest named; lxc config device override named eth0 host_name=web0; hostnet apply; lxc start named")
		require.Equal(t, none, taggedFramesArrive(t, neighbour, host.Find("named")))
	})
	cases.run("one that is named for its MAC, from its first packet", func(t *testing.T, host *rig.Machine) {
		// The lab's LXD lacks instances.nic.host_name=mac, so the port is given such a name, and no daemon learns of it.
		host.Sh("systemctl stop hostnet; lxc init -q guest bymac; lxc config device override bymac eth0 host_name=lxd00163e0a0b0c; lxc start bymac")
		require.Equal(t, none, taggedFramesArrive(t, neighbour, host.Find("bymac")))
	})
}
