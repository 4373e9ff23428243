package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

// persistentUnit has the order of netfilter-persistent's.
const persistentUnit = `[Unit]
DefaultDependencies=no
Wants=network-pre.target
Before=network-pre.target
After=local-fs.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/sbin/iptables-restore /etc/iptables/rules.v4
[Install]
WantedBy=multi-user.target
`

func TestSavedRulesLoadWhateverOurConfigBecomes(t *testing.T) {
	host, remote, neighbour, direct := guardedWeb(t)
	const saved = "/etc/iptables/rules.v4"
	host.Apply(allowRemote+","+neighbour.IPv4.String(), forwardWeb+"; 8081 -> web:80 from any")
	host.Put("/etc/systemd/system/netfilter-persistent.service", persistentUnit, 0o644)
	host.Sh("iptables -t nat -A OUTPUT -p udp --dport 9 -j ACCEPT; iptables -A INPUT -p tcp --dport 9 -j DROP; mkdir /etc/iptables; iptables-save >%s; systemctl enable -q netfilter-persistent", saved)
	host.Apply(allowRemote, forwardWeb, "drift=report")
	text := host.Sh("cat %s", saved)

	refused := rig.NeverReaches(t, neighbour, direct, host.At(8080), host.At(8081))
	host.Restart()
	rig.SoonReaches(t, remote, host.At(8080), "web")
	refused()
	require.Equal(t, "2", host.Sh("iptables-save | grep -c -- '--dport 9 ' || true"), "their rules")
	host.Settled()

	host.Sh("iptables-restore %s", saved)
	rig.CannotReach(t, neighbour, host.At(8080))
	rig.SoonCannotReach(t, neighbour, host.At(8081)) // a line that was open to all needs no set, so it takes the daemon's repair
	rig.CannotReach(t, neighbour, direct)
	require.Contains(t, host.Try("hostnet", "doctor").Stdout, saved)
	said := host.Sh("hostnet reset")
	require.Equal(t, text, host.Sh("cat %s", saved))
	host.Sh("%s; iptables-restore %s", quotedCommand(t, said, "sed "), saved)
	require.NotContains(t, host.Sh("iptables-save"), "HOSTNET")
}

// quotedCommand returns the command in backquotes that starts with prefix.
func quotedCommand(t *testing.T, text, prefix string) string {
	t.Helper()
	_, rest, found := strings.Cut(text, "`"+prefix)
	require.True(t, found, "no `%s…` in: %s", prefix, text)
	command, _, _ := strings.Cut(rest, "`")
	return prefix + command
}

func TestBridgingHarmsNothingOfTheAdministrators(t *testing.T) {
	host, _, _ := setUp(t)
	file := host.Sh("ls /etc/netplan/*.yaml")
	fresh := func(name string, test func(*testing.T, *rig.Machine)) {
		sharedHost{t, host}.run(name, func(t *testing.T, host *rig.Machine) {
			host.Must("hostnet", "reset")
			test(t, host)
		})
	}

	fresh("a file that is edited while the change waits", func(t *testing.T, host *rig.Machine) {
		waiting := awaitConfirm(t, host, bridgeUplink)
		host.Sh("echo '# mine' >>%s; hostnet confirm", file)
		result := waiting.wait()
		require.Contains(t, host.Sh("cat %s", file), "# mine")
		require.Equal(t, 4, result.Code, result)
		require.Contains(t, result.Stderr, file+" was edited")
		require.NotContains(t, host.Network(), ourBridge)
	})
	fresh("a rule that names the NIC through a set", func(_ *testing.T, host *rig.Machine) {
		host.Apply(allowRemote)
		host.Sh(`nft 'add table ip z; add chain ip z HOSTNET-LAST; add table inet site; add set inet site lan { type ifname; elements = { "eth0" }; }
			add chain inet site in { type filter hook input priority 0; }; add rule inet site in iifname @lan tcp dport 22 accept'`)
		defer host.Sh("nft delete table inet site; nft delete table ip z")
		host.Refuses([]string{bridgeUplink}, "would stop matching")
	})
	fresh("a route that covers the documentation address", func(t *testing.T, host *rig.Machine) {
		host.Sh("ip link add side0 type veth peer name side1; ip addr add 192.0.2.9/24 dev side0; ip link set side0 up; ip link set side1 up")
		defer host.Sh("ip link del side0")
		require.Contains(t, host.Must(rig.Sets("plan", "bridge-nic=auto")...), "move the addresses and routes of eth0")
	})
	fresh("a label, a symbolic link and an owner", func(t *testing.T, host *rig.Machine) {
		host.Sh("mv %[1]s /etc/site.yaml; ln -s ../site.yaml %[1]s; ip addr add 10.77.0.1/24 dev eth0 label eth0:vip", file)
		host.Put("/etc/netplan/90-site.yaml", "network:\n  ethernets:\n    eth0:\n      nameservers: {search: [site.lab]}\n", 0o640)
		host.Sh("chown ubuntu:adm /etc/netplan/90-site.yaml")
		const look = "stat -c '%N %a %U:%G' /etc/netplan/*; md5sum /etc/netplan/* /etc/site.yaml; ip -o addr show label eth0:vip | wc -l"
		before := host.Must("sh", "-c", look)
		host.Apply(bridgeUplink)
		host.Apply("mode=nat")
		require.Equal(t, before, host.Must("sh", "-c", look))
	})
}

func TestPinnedInstanceStartsOnARenumberedNetwork(t *testing.T) {
	host, remote, _ := setUp(t)
	host.Start("web")
	host.Must("hostnet", "install")
	host.Apply("expose-method=proxy", "expose=0.0.0.0:8080 -> web:80", allowRemote)
	host.Idle()
	host.Sh("lxc network set lxdbr0 ipv4.address=10.97.0.1/24")
	require.Contains(t, host.Status().Headline(), "web is pinned to")
	host.Idle()
	require.Contains(t, host.Try("hostnet", "doctor").Stdout, "target-unavailable")
	host.Try("lxc", "restart", "-f", "web") // LXD gives no chance to remove the pin before this has failed
	rig.SoonReaches(t, remote, host.At(8080), "web")

	host.Idle()
	host.Sh("lxc profile device set default eth0 limits.ingress=10Mbit")
	require.Contains(t, host.Status().Headline(), "web does not get the change to eth0 of the profile default")
	host.Sh("%s", quotedCommand(t, host.Status().String(), "hostnet move-instances"))
	require.Contains(t, host.Sh("lxc config show -e web"), "limits.ingress")
	rig.SoonReaches(t, remote, host.At(8080), "web")

	host.Idle()
	host.Sh("systemctl stop hostnet; lxc stop -f web; lxc network set lxdbr0 ipv4.address=10.96.0.1/24; hostnet reset; lxc start web")
	require.NotContains(t, host.Snapshot(), "hostnet-tcp")
}

func TestLXDThatWasShutDownStaysDown(t *testing.T) {
	host, remote, neighbour, direct := guardedWeb(t)
	host.Sh("lxd shutdown; sleep 3")
	const state = "systemctl is-active lxd.service || true"
	require.Equal(t, "inactive", host.Sh(state))
	require.Contains(t, host.Status().Headline(), "LXD is stopped")
	host.Try("hostnet", "doctor")
	host.Apply("firewall-allowlist=203.0.113.7")
	host.Sh("systemctl restart hostnet; sleep 2")
	require.Equal(t, "inactive", host.Sh(state))

	host.Sh("lxd waitready --timeout 60")
	rig.SoonReaches(t, remote, host.At(8080), "web")
	rig.CannotReach(t, neighbour, direct)
}
