package agent_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/agent"
)

func TestPeersAppearOnlyAfterStartAndEachJoinedIsFollowedByChanged(t *testing.T) {
	f := deploy(t, agent.Options{Seed: 3}, `
[ "$event" = config-changed -a ! -e configured ] && relation-list -r peers:0 >>"$notes/early" && touch configured
echo "$event $JUJU_REMOTE_UNIT" >>"$notes/${JUJU_UNIT_NAME#*/}"`)
	units := f.addUnits(3)
	assert.Empty(t, f.note("early"))
	for i, unit := range units {
		lines := strings.Split(f.note(strconv.Itoa(i)), "\n")
		peers := strings.Fields(f.output(unit, "relation-list -r peers:0"))
		require.Len(t, peers, 2)
		for _, peer := range peers {
			at := slices.Index(lines, "peers-relation-joined "+peer)
			require.Greater(t, at, slices.Index(lines, "start "))
			assert.Equal(t, "peers-relation-changed "+peer, lines[at+1])
		}
	}
}

func TestUnitDataWakesOnlyTheOtherUnitsAndOnlyWhenItChanges(t *testing.T) {
	f := deploy(t, calm, "")
	writer, reader := f.addUnit(), f.addUnit()
	const write = `echo '{"a":"1","b":"2"}' | relation-set -r peers:0 --file -; relation-get -r peers:0 a tiny/0`
	assert.Equal(t, []string{"peers-relation-changed"}, hooksDuring(reader, func() {
		assert.Empty(t, hooksDuring(writer, func() { assert.Equal(t, "1", f.output(writer, write)) }))
		f.output(writer, write)
	}))
	f.output(writer, "relation-set -r peers:0 a=")
	assert.JSONEq(t, `{"b":"2","ingress-address":"127.0.0.1","egress-subnets":"127.0.0.1/32"}`,
		f.output(reader, "relation-get -r peers:0 - tiny/0 --format=json"))
}

func TestOnlyTheLeaderSpeaksForTheApplication(t *testing.T) {
	f := deploy(t, calm, "")
	leader, other := f.addUnit(), f.addUnit()
	f.refuses(other, "relation-set -r peers:0 --app a=b", "1", "cannot write relation settings")
	f.refuses(other, "status-set --application active", "1", "not the leader")
	f.refuses(other, "relation-get -r juju-info:1 --app - tiny", "1", "permission denied")
	f.refuses(other, "relation-get -r juju-info:1 - lxd/0", "1", "permission denied")

	assert.Equal(t, []string{"peers-relation-changed"}, hooksDuring(other, func() {
		f.output(leader, "relation-set -r peers:0 --app a=b; status-set --application active; relation-get -r 1 --app - tiny")
	}))
	assert.Equal(t, "b", f.output(other, "relation-get -r peers:0 --app a tiny"))
	assert.Equal(t, map[string]string{"a": "b"}, f.app.RelationData("peers"))
	assert.Equal(t, "active", f.app.Status().State)

	assert.Equal(t, []string{"leader-elected"}, hooksDuring(other, func() { require.NoError(t, f.app.Elect(t.Context(), other)) }))
	assert.Equal(t, "False", f.output(leader, "is-leader"))
}

func TestLeadershipMovesBetweenHooksUntilPinned(t *testing.T) {
	f := deploy(t, agent.Options{Version: agent.Juju40}, "")
	units := f.addUnits(2)
	leaders := func() int {
		seen := map[*agent.Unit]bool{}
		for range 30 {
			require.NoError(t, units[0].UpdateStatus(t.Context()))
			seen[f.app.Leader()] = true
		}
		return len(seen)
	}
	assert.Equal(t, 2, leaders())
	require.NoError(t, f.app.Elect(t.Context(), units[1]))
	assert.Equal(t, 1, leaders())
}

func TestARelationWithAnotherSubordinateShowsOneUnitAndCanBeRemoved(t *testing.T) {
	f := deploy(t, calm, "")
	unit := f.addUnits(2)[1]
	require.Error(t, f.app.Integrate(t.Context(), "peers", "collector"))
	for range 2 {
		assert.Equal(t, []string{"watched-relation-created", "watched-relation-joined", "watched-relation-changed"},
			hooksDuring(unit, func() { require.NoError(t, f.app.Integrate(t.Context(), "watched", "collector")) }))
		assert.NotContains(t, unit.RelationData("watched"), "a")
		assert.Equal(t, "collector/1", f.output(unit, "r=$(relation-ids watched); relation-set -r $r a=b; relation-list -r $r"))
		assert.Equal(t, "b", unit.RelationData("watched")["a"])
		assert.Equal(t, []string{"watched-relation-departed", "watched-relation-broken"},
			hooksDuring(unit, func() { require.NoError(t, f.app.RemoveRelation(t.Context(), "watched", "collector")) }))
		assert.Empty(t, f.output(unit, "relation-ids watched"))
	}
}

func TestOnlyJuju36TellsPeersOfARemovedUnit(t *testing.T) {
	for version, listed := range map[agent.Version]string{agent.Juju36: "[]", agent.Juju40: `["tiny/1"]`} {
		f := deploy(t, agent.Options{Calm: true, Version: version}, "")
		stays, leaves := f.addUnit(), f.addUnit()
		hooks := hooksDuring(stays, func() { require.NoError(t, leaves.Remove(t.Context())) })
		assert.Equal(t, version == agent.Juju36, slices.Contains(hooks, "peers-relation-departed"), version)
		assert.Equal(t, listed, f.output(stays, "relation-list -r peers:0 --format=json"))
		leaves.LoseData()
		f.refuses(stays, "relation-get -r peers:0 - tiny/1", "1", "cannot read settings")
	}
}
