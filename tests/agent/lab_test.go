package agent_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/agent"
	"lxd-hostnet/tests/lab"
	"lxd-hostnet/tests/lab/labtest"
)

// labCharm does in update-status whatever the test left in /root/once.
const labCharm = `
if [ "$event" = update-status -a -e /root/once ]; then mv /root/once /root/done; . /root/done; fi
status-set active -- "$(hostname) $event"`

func TestAgentInTheLab(t *testing.T) {
	labtest.Require(t)
	ctx := t.Context()
	l, err := lab.Up(ctx, lab.Options{Name: fmt.Sprintf("agent-%d", os.Getpid()), Hosts: 1})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Down()) })
	host := l.Node("host1")

	deployUnder := func(controller agent.Host, name string) (*agent.Model, *agent.Unit) {
		model, err := agent.NewModel(ctx, agent.Options{Controller: controller, Calm: true, LinkTimeout: 3 * time.Second, Log: t.Output()})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, model.Close()) })
		app, err := model.Deploy(packCharm(t, "/root", labCharm), name, nil)
		require.NoError(t, err)
		unit, err := app.AddUnit(ctx, host)
		require.NoError(t, err)
		return model, unit
	}
	shell := func(t *testing.T, script string) string {
		t.Helper()
		output, err := host.Shell(ctx, script)
		require.NoError(t, err)
		return strings.TrimSpace(output)
	}
	once := func(t *testing.T, script string) {
		t.Helper()
		require.NoError(t, host.WriteFile(ctx, "/root/once", []byte(script), 0o600))
	}
	router := l.Node("router")
	model, unit := deployUnder(router, "tiny")

	t.Run("hooks run on the host and see its address", func(t *testing.T) {
		assert.Equal(t, "active: host1 juju-info-relation-changed", unit.Status().String())
		assert.Contains(t, model.ControllerAddress(), router.IPv4.String()+":")
		result, err := unit.RunAction(ctx, "exec", "script=network-get peers --format=json")
		require.NoError(t, err)
		assert.Contains(t, result.Results["stdout"], `"value":"`+host.IPv4.String()+`"`)
		assert.Contains(t, result.Results["stdout"], `"mac-address":"`+host.MAC+`"`)
	})

	t.Run("a hook that blocks its own link runs again once it is back", func(t *testing.T) {
		rule := "OUTPUT -p tcp -d " + router.IPv4.String() + " -j DROP"
		once(t, "open-port 80; iptables -A "+rule)
		require.ErrorIs(t, unit.UpdateStatus(ctx), agent.ErrNoController)
		assert.Empty(t, hooksDuring(unit, func() { require.ErrorIs(t, model.Settle(ctx), agent.ErrNoController) }))
		shell(t, "iptables -D "+rule)
		assert.Equal(t, []string{"update-status"}, hooksDuring(unit, func() { require.NoError(t, model.Settle(ctx)) }))
		assert.Empty(t, unit.OpenedPorts())
	})

	t.Run("a new address causes config-changed", func(t *testing.T) {
		once(t, "ip address add 198.51.100.240/32 dev eth0")
		assert.Equal(t, []string{"update-status", "config-changed"}, hooksDuring(unit, func() { require.NoError(t, unit.UpdateStatus(ctx)) }))
	})

	t.Run("a kill ends the hook but not the service that it started", func(t *testing.T) {
		once(t, "systemd-run -q --unit survivor sleep 60; sleep 61")
		unit.During("update-status", func(ctx context.Context) {
			_, err := host.Run(ctx, "timeout", "30", "sh", "-c", "until pgrep -fx 'sleep 61'; do sleep 0.05; done")
			assert.NoError(t, err)
			assert.NoError(t, unit.Kill())
		})
		require.NoError(t, unit.UpdateStatus(ctx))
		assert.Equal(t, "sleep 60", shell(t, "pgrep -ax sleep | grep -o 'sleep .*'"))
		require.NoError(t, unit.Retry(ctx))
	})

	t.Run("the unit survives a reboot and is then removed", func(t *testing.T) {
		require.NoError(t, host.Reboot(ctx))
		assert.Equal(t, "start", hooksDuring(unit, func() { require.NoError(t, unit.Rebooted(ctx)) })[0])
		shell(t, "test -d "+unit.CharmDir())
		require.NoError(t, unit.Remove(ctx))
		shell(t, "test ! -e "+unit.CharmDir())
	})

	t.Run("the controller can live in a guest", func(t *testing.T) {
		guest, err := host.Launch(ctx, "controller")
		require.NoError(t, err)
		model, unit := deployUnder(guest, "other")
		assert.Contains(t, model.ControllerAddress(), guest.IPv4.String()+":")
		assert.Equal(t, "active", unit.Status().State)
	})
}
