package facts_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

func client(name string, number byte) []spec.VPNClient {
	return []spec.VPNClient{{Name: name, Address: netip.AddrFrom4([4]byte{10, 173, 0, number}), Key: spec.Key{number, name[0]}}}
}

func TestInviteOnAMemberThatIsBehindBringsNoRevokedClientBack(t *testing.T) {
	now := time.Unix(1e9, 0)
	both := facts.ClientEdits{}.With(client("kim", 2), nil, now)
	revoked := both.With(nil, []string{"kim"}, now.Add(-time.Hour)) // its clock is slow
	behind := both.With(client("lee", 3), nil, now.Add(time.Hour))

	merged := behind.Merged(revoked)
	assert.Equal(t, merged, revoked.Merged(behind))
	assert.Equal(t, client("lee", 3), merged.Invited())
	invited, dropped := merged.Since(behind)
	assert.Empty(t, invited)
	assert.Equal(t, []string{"kim"}, dropped)
	assert.True(t, merged.Includes(behind))
	assert.False(t, behind.Includes(merged))
}

func TestEarlierOfTwoClientsKeepsAnAddressAndNoEntryPassesForAnother(t *testing.T) {
	now := time.Unix(1e9, 0)
	later := facts.ClientEdits{}.With(client("amy", 2), nil, now.Add(time.Second))
	later["odd"], later["bad"] = facts.ClientEdit{Entry: client("lee", 3)[0].String()}, facts.ClientEdit{Entry: "bad=x"}
	assert.Equal(t, client("kim", 2), later.Merged(facts.ClientEdits{}.With(client("kim", 2), nil, now)).Invited())
}

func TestOnlyTheLatestRevocationsAreKept(t *testing.T) {
	var names []string
	for i := range spec.MaxVPNClients {
		names = append(names, fmt.Sprint("c", i))
	}
	now := time.Unix(1e9, 0)
	edits := facts.ClientEdits{}.With(client("kim", 2), []string{"first"}, now).With(nil, names, now)
	assert.Len(t, edits, spec.MaxVPNClients+1)
	assert.NotContains(t, edits, "first")
}
