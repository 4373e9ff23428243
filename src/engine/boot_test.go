package engine_test

import (
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/src/engine"
	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/rules"
)

func TestFilesReturnBeforeTheNetworkStartsAndTheJournalStays(t *testing.T) {
	c := newOpenChange(t, nil)
	require.NoError(t, engine.RestoreFiles(c.engine, t.Context()))
	assert.Equal(t, []plan.Step{c.file}, c.ran)
	assert.True(t, c.engine.Store.Changing())
}

func TestRulesWithNoStateBehindThemKeepOnlyTheFilter(t *testing.T) {
	h, _ := configured(t)
	require.NoError(t, os.RemoveAll(h.engine.Store.Dir))
	h.engine.Store.Dir = t.TempDir() + "/state" // with no backup either
	h.bootID = "second boot"
	o, _ := h.engine.Restore(t.Context())
	require.NotEmpty(t, o.State.Lost)
	require.NoError(t, engine.CloseSavedCopies(h.engine, t.Context(), o.Facts.Firewall.Rules))
	assert.Equal(t, []rules.TableID{filterTable}, slices.Collect(maps.Keys(h.tables)))
}
