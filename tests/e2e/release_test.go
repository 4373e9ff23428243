package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/agent"
	"lxd-hostnet/tests/promtool"
	"lxd-hostnet/tests/rig"
)

const daemonVersion = "/proc/$(systemctl show -P MainPID hostnet)/exe version"

// scrapeUntil returns the page of metrics, once it has all the lines.
func scrapeUntil(t *testing.T, host *rig.Machine, port int, lines ...string) (page string) {
	t.Helper()
	rig.Eventually(t, func() error {
		result := host.Try("busybox", "wget", "-qO-", fmt.Sprintf("http://127.0.0.1:%d/metrics", port))
		page = result.Stdout
		for _, line := range lines {
			if !strings.Contains(page, "\n"+line) {
				return fmt.Errorf("no %s in: %s", line, result)
			}
		}
		return nil
	})
	return page
}

// daemonListens waits until the daemon's TCP listeners are these.
func daemonListens(t *testing.T, host *rig.Machine, want string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if got := host.Sh(`ss -Hltnp | awk '/"hostnet"/ {print $4}'`); got != want {
			return errors.New("the daemon listens on: " + got)
		}
		return nil
	})
}

// The parts share a host, and each starts where the last ended.
func TestPackageFromInstallToPurge(t *testing.T) {
	host, remote, neighbour := setUp(t)
	deb := host.PutPackage("0.9.0")
	host.Sh("rm /usr/local/bin/hostnet")
	host.StartController("ctl")
	const ourFiles = `find / -xdev \( -path /opt -o -path /var/lib/lxd -o -path /var/lib/juju \) -prune -o -iname '*hostnet*' -print; systemctl list-units --all --plain --no-legend 'hostnet*'`
	before, files := host.Snapshot(), host.Sh("%s", ourFiles)
	part := func(name string, run func(*testing.T, *rig.Machine)) {
		if !t.Run(name, func(t *testing.T) { run(t, host.On(t)) }) {
			t.FailNow()
		}
	}

	part("it does the main job, in a sandbox", func(t *testing.T, host *rig.Machine) {
		host.Must("dpkg", "--install", deb)
		require.Equal(t, "0.9.0", host.Sh(daemonVersion))
		require.Contains(t, host.Sh(". /usr/share/bash-completion/completions/hostnet; complete -p hostnet"), "hostnet")
		rig.CannotReach(t, remote, host.At(17070))
		host.Sh("mkdir /etc/hostnet; printf 'expose-controller: true\nfirewall-allowlist: %s\n' >/etc/hostnet/config.yaml; hostnet apply", remoteLink)
		rig.Reaches(t, remote, host.At(17070), "ctl")
		rig.CannotReach(t, neighbour, host.At(17070))
		daemonListens(t, host, "")
		const inside, bootID = "nsenter --mount --target $(systemctl show -P MainPID hostnet) ", "cat /proc/sys/kernel/random/boot_id"
		require.Contains(t, host.Try("sh", "-c", inside+"touch /usr/local/bin/x").Stderr, "Read-only file system")
		require.Equal(t, host.Sh(bootID), host.Sh(inside+bootID))
	})

	part("metrics count packets, repairs and rollbacks", func(t *testing.T, host *rig.Machine) {
		const api = `{listen="17070/tcp",target="ctl",target_port="17070"} `
		host.Apply("metrics-port=9100")
		rig.Reaches(t, remote, host.At(17070), "ctl")
		page := scrapeUntil(t, host, 9100, "hostnet_forward_accepted_total"+api+"2\n", "hostnet_forward_up"+api+"1\n",
			`hostnet_health{health="active"} 1`, "hostnet_rollbacks_total 0", "hostnet_drift_repairs_total 0")
		require.Regexp(t, "hostnet_forward_refused_total"+api+"[1-9]", page)
		daemonListens(t, host, "127.0.0.1:9100")

		host.Sh("lxc config unset ctl user.hostnet.mapping")
		scrapeUntil(t, host, 9100, "hostnet_drift_repairs_total 1\n")
		host.Put("/opt/broken/iptables-restore", "#!/bin/sh\nrm $0; exit 1\n", 0o755)
		require.Equal(t, 4, host.Try("sh", "-c", "PATH=/opt/broken:$PATH hostnet apply --set 'expose=8080 -> ctl:80'").Code)
		require.Empty(t, promtool.Run(t, scrapeUntil(t, host, 9100, "hostnet_rollbacks_total 1\n"), "check", "metrics"))
	})

	part("reset leaves the services to it", func(t *testing.T, host *rig.Machine) {
		require.Contains(t, host.Sh("hostnet reset"), "apt purge")
		rig.CannotReach(t, remote, host.At(17070))
		daemonListens(t, host, "")
		host.Must("systemctl", "is-active", "hostnet")
	})

	part("the charm's services outrank it, and serve a collector", func(t *testing.T, host *rig.Machine) {
		unit := rig.Deploy(rig.NewModel(t, agent.Options{Calm: true}), charmName, host, exposed)
		require.Contains(t, host.Sh("dpkg --remove lxd-hostnet"), unit.Name())
		require.Contains(t, host.Sh("dpkg --install %s", deb), unit.Name())
		require.Equal(t, "1.0.0\n1.0.0", host.Sh("hostnet version; "+daemonVersion))
		rig.Reaches(t, remote, host.At(17070), "ctl")

		require.NoError(t, unit.App.Integrate(t.Context(), "cos-agent", "collector"))
		require.Contains(t, unit.RelationData("cos-agent")["config"], `"localhost:19070"`)
		require.Contains(t, unit.RelationData("cos-agent")["config"], `"juju_model":"lab"`)
		scrapeUntil(t, host, 19070, `hostnet_build_info{version="1.0.0"} 1`)
		unit.Configure(map[string]string{"metrics-port": "9101"})
		require.Contains(t, unit.RelationData("cos-agent")["config"], `"localhost:9101"`)
		daemonListens(t, host, "127.0.0.1:9101")
		unit.Configure(map[string]string{"metrics-port": "0"})
		daemonListens(t, host, "127.0.0.1:19070")
		require.NoError(t, unit.App.RemoveRelation(t.Context(), "cos-agent", "collector"))
		daemonListens(t, host, "")

		host.Sh("cp /usr/local/lib/hostnet/hostnet /opt/other") // another version, for the next part
		require.NoError(t, unit.Remove(t.Context()))
		require.Equal(t, "0.9.0", host.Sh(daemonVersion))
	})

	part("an upgrade replaces the daemon and cuts nothing", func(t *testing.T, host *rig.Machine) {
		host.Apply(bridgeUplink)
		// A binary that has been replaced, as the old daemon's is, takes no unit for damaged.
		host.Sh("systemctl stop hostnet; cd /etc/systemd/system; echo '# newer' >>hostnet.service; /opt/other apply --set %s; grep -q newer hostnet.service", bridgeUplink)
		require.Equal(t, "1.0.0", host.Sh("/opt/other install >/dev/null; "+daemonVersion))
		stream := rig.Open(t, remote, host.At(17070))
		host.Must("dpkg", "--install", deb)
		require.Equal(t, "0.9.0", host.Sh(daemonVersion))
		require.NoError(t, stream.Echo(rig.Patience))
	})

	part("it stays while instances use our network, and a purge leaves nothing", func(t *testing.T, host *rig.Machine) {
		lan := host.Start("lan")
		refusal := host.Try("dpkg", "--purge", "lxd-hostnet")
		require.NotZero(t, refusal.Code)
		require.Contains(t, refusal.Stderr, "is still used by lan")
		require.Equal(t, "installed", host.Sh("dpkg-query -Wf '${db:Status-Status}' lxd-hostnet"))
		rig.SoonReaches(t, remote, rig.At(lan.IPv4, 80), "lan")
		rig.Reaches(t, remote, host.At(17070), "ctl")
		rig.CannotReach(t, neighbour, rig.At(lan.IPv4, 80))

		host.Sh("hostnet reset; hostnet move-instances; dpkg --remove lxd-hostnet; lxc delete --force lan; test -e /etc/hostnet/config.yaml; dpkg --purge lxd-hostnet")
		rig.CannotReach(t, remote, host.At(17070))
		require.Equal(t, sortedLines(before), sortedLines(host.Snapshot()))
		require.Equal(t, files, host.Sh("%s", ourFiles))
	})
}
