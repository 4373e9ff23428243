package agent_test

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/agent"
)

const failsUntilFixed = `
[ "$event" = update-status ] || exit 0
status-set blocked -- trying; open-port 80; relation-set -r peers:0 a=b
[ -e "$notes/fixed" ] || { echo broken >&2; exit 3; }`

func TestAFailedHookKeepsItsStatusAndLosesItsWrites(t *testing.T) {
	f := deploy(t, calm, failsUntilFixed)
	unit := f.addUnit()
	var failure *agent.HookError
	require.ErrorAs(t, unit.UpdateStatus(t.Context()), &failure)
	assert.Equal(t, "tiny/0: hook update-status failed: exit status 3\nbroken", failure.Error())
	assert.Equal(t, "blocked: trying", unit.Status().String())
	assert.Empty(t, unit.OpenedPorts())
	assert.NotContains(t, unit.RelationData("peers"), "a")

	f.writeNote("fixed")
	require.NoError(t, unit.Retry(t.Context()))
	assert.Equal(t, []string{"80/tcp"}, unit.OpenedPorts())
	assert.Equal(t, "b", unit.RelationData("peers")["a"])
}

func TestAUnitInErrorRunsOnlyActionsUntilTheSameHookSucceeds(t *testing.T) {
	f := deploy(t, calm, failsUntilFixed)
	unit := f.addUnit()
	unit.ExpectFailure("update-status")
	require.NoError(t, unit.UpdateStatus(t.Context()))
	assert.Empty(t, hooksDuring(unit, func() {
		f.set("word", "new")
		require.NoError(t, unit.Remove(t.Context()))
		assert.Equal(t, "new", f.output(unit, "config-get word"))
	}))
	require.Error(t, unit.Retry(t.Context()), "only one failure was expected")
	assert.Equal(t, "update-status", unit.FailedHook())

	f.writeNote("fixed")
	hooks := hooksDuring(unit, func() { require.NoError(t, unit.Retry(t.Context())) })
	assert.Equal(t, []string{"update-status", "remove"}, []string{hooks[0], hooks[len(hooks)-1]})
}

// hangs notes the process id of a child, then waits for it.
const hangs = `
case $event in update-status | peek) ;; *) exit 0 ;; esac
[ -e "$notes/pid" ] && exit
open-port 80; sleep 60 & echo $! >"$notes/pid"; wait`

func requireEnded(t *testing.T, pid string) {
	t.Helper()
	require.NotEmpty(t, pid)
	require.Eventually(t, func() bool {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		return err != nil || strings.Contains(string(stat), ") Z ")
	}, 10*time.Second, 10*time.Millisecond)
}

func (f *fixture) killWhenHanging(unit *agent.Unit, name string) {
	unit.During(name, func(ctx context.Context) {
		f.awaitNote(ctx, "pid")
		assert.NoError(f.t, unit.Kill())
	})
}

func TestAKilledHookDiesWithItsChildrenAndRunsAgain(t *testing.T) {
	f := deploy(t, calm, hangs)
	unit := f.addUnit()
	require.ErrorContains(t, unit.Kill(), "running nothing")
	f.killWhenHanging(unit, "update-status")
	require.NoError(t, unit.UpdateStatus(t.Context()))
	requireEnded(t, f.note("pid"))
	assert.Empty(t, unit.OpenedPorts())
	assert.Equal(t, []string{"update-status"}, hooksDuring(unit, func() { require.NoError(t, unit.Retry(t.Context())) }))
}

func TestAKilledActionFailsAndDoesNotRunAgain(t *testing.T) {
	f := deploy(t, calm, hangs)
	unit := f.addUnit()
	f.killWhenHanging(unit, "peek")
	result, err := unit.RunAction(t.Context(), "peek")
	require.NoError(t, err)
	assert.True(t, result.Failed)
	assert.Empty(t, unit.FailedHook())
}

func TestAHookThatOutlastsTheDeadlineFails(t *testing.T) {
	f := deploy(t, agent.Options{Calm: true, HookTimeout: 2 * time.Second}, hangs)
	require.ErrorIs(t, f.addUnit().UpdateStatus(t.Context()), agent.ErrTimeout)
	requireEnded(t, f.note("pid"))
}

// waits holds update-status until the test lets it go.
const waits = `
[ "$event" = update-status ] || exit 0
echo yes >"$notes/waiting"
for _ in $(seq 3000); do [ -e "$notes/go" ] && break; sleep 0.01; done
`

func TestOnlyParallelActionsPassTheMachineLock(t *testing.T) {
	f, host := deploy(t, calm, waits), &localHost{}
	holder, err := f.app.AddUnit(t.Context(), host)
	require.NoError(t, err)
	second, err := f.model.Deploy(packCharm(t, f.notes, `echo yes >"$notes/$event"`), "second", nil)
	require.NoError(t, err)
	neighbour, err := second.AddUnit(t.Context(), host)
	require.NoError(t, err)

	var calls sync.WaitGroup
	calls.Go(func() { assert.NoError(t, holder.UpdateStatus(t.Context())) })
	f.awaitNote(t.Context(), "waiting")
	calls.Go(func() {
		_, err := neighbour.RunAction(t.Context(), "peek")
		assert.NoError(t, err)
	})
	f.awaitNote(t.Context(), "peek")
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err = neighbour.RunAction(ctx, "typed", "name=x")
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Empty(t, f.note("typed"))
	f.writeNote("go")
	calls.Wait()
}

func TestParallelHooksOverlapAcrossMachinesButNeverOnOne(t *testing.T) {
	f, shared := deploy(t, agent.Options{Parallel: true}, `
mkdir "$notes/lock$JUJU_MACHINE_ID" || exit 1
touch "$notes/reached$JUJU_MACHINE_ID"
timeout 30 sh -c "until [ -e '$notes/reached0' -a -e '$notes/reached1' ]; do sleep 0.01; done" || exit 1
sleep 0.01; rmdir "$notes/lock$JUJU_MACHINE_ID"`), &localHost{}
	require.NoError(t, f.model.Together(t.Context(), func() error {
		f.addUnit()
		for _, principal := range []string{"lxd", "ubuntu"} {
			_, err := f.app.AddUnit(t.Context(), shared, agent.Principal(principal))
			require.NoError(t, err)
		}
		return nil
	}))
	assert.FileExists(t, f.notes+"/reached1")
}

func TestLosingTheControllerMidHookFailsItsToolsAndRerunsIt(t *testing.T) {
	f := deploy(t, calm, waits+`
status-set active 2>>"$notes/errors"; juju-log -- local; open-port 80`)
	unit := f.addUnit()
	unit.During("update-status", func(ctx context.Context) {
		f.awaitNote(ctx, "waiting")
		f.model.CutController()
		f.writeNote("go")
	})
	require.NoError(t, unit.UpdateStatus(t.Context()))
	assert.Contains(t, f.note("errors"), "ERROR the controller is unreachable")
	assert.Contains(t, unit.Logs(), "INFO local")
	assert.Empty(t, unit.OpenedPorts(), "the hook exited 0, but could not commit")
	_, err := unit.RunAction(t.Context(), "peek")
	require.ErrorIs(t, err, agent.ErrNoController)

	assert.Equal(t, []string{"update-status", "config-changed"}, hooksDuring(unit, func() {
		f.set("word", "queued")
		require.NoError(t, f.model.RestoreController(t.Context()))
	}))
	assert.Equal(t, []string{"80/tcp"}, unit.OpenedPorts())
}

func TestAHostThatCannotReachTheControllerIsReportedAndCatchesUp(t *testing.T) {
	f, host := deploy(t, agent.Options{Calm: true, LinkTimeout: time.Second}, ""), &localHost{}
	host.unplugged.Store(true)
	unit, err := f.app.AddUnit(t.Context(), host)
	require.ErrorIs(t, err, agent.ErrNoController)
	assert.Empty(t, unit.History())
	host.unplugged.Store(false)
	require.NoError(t, f.model.Settle(t.Context()))
	assert.Contains(t, unit.History(), "start")
}
