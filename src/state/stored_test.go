package state_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// assertKept checks that got has all of want. It may have more, as the format grows.
func assertKept(t *testing.T, path string, want, got any) {
	switch want := want.(type) {
	case map[string]any:
		require.IsType(t, want, got, path)
		for key := range want {
			assertKept(t, path+"."+key, want[key], got.(map[string]any)[key])
		}
	case []any:
		require.Len(t, got, len(want), path)
		for i := range want {
			assertKept(t, fmt.Sprint(path, ".", i), want[i], got.([]any)[i])
		}
	default:
		assert.Equal(t, want, got, path)
	}
}

// Hosts hold such files, so the fixture never changes.
func TestStateOfVersion1OpensWithNothingLost(t *testing.T) {
	stored, err := os.ReadFile("testdata/version-1.json")
	require.NoError(t, err)
	s, err := state.Decode(stored)
	require.NoError(t, err)
	assert.Equal(t, spec.Values{spec.FirewallAllowlist: "203.0.113.0/24"}, s.Forced())
	assert.EqualValues(t, 17070, s.Memory.Controllers[s.Memory.LXD.Instances[0].ID()].API)

	again, err := s.Encode()
	require.NoError(t, err)
	var want, got map[string]any
	require.NoError(t, json.Unmarshal(stored, &want))
	require.NoError(t, json.Unmarshal(again, &got))
	delete(want, "version")
	assertKept(t, "state", want, got)
}

func TestStateOfANewerVersionIsRefused(t *testing.T) {
	_, err := state.Decode(fmt.Appendf(nil, `{"version": %d}`, state.Version+1))
	assert.ErrorContains(t, err, fmt.Sprint("it has version ", state.Version+1))
}
