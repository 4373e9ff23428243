package wireguard_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/src/internal/wireguard"
	"lxd-hostnet/src/spec"
)

func TestKeyIsMadeOnceAndSwitchesOnlyToTheOneNamed(t *testing.T) {
	keys := wireguard.KeysIn(filepath.Join(t.TempDir(), "state"))
	public := func() [2]spec.Key {
		key, next, err := keys.Public()
		require.NoError(t, err)
		return [2]spec.Key{key, next}
	}
	require.NoError(t, keys.Ensure())
	require.NoError(t, keys.EnsureNext())
	made := public()
	require.NoError(t, keys.Ensure())
	require.NoError(t, keys.EnsureNext())
	require.NoError(t, keys.Switch(made[0]))
	assert.Equal(t, made, public())
	require.NoError(t, keys.Switch(made[1]))
	assert.Equal(t, [2]spec.Key{made[1]}, public())

	info, err := os.Stat(string(keys))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
	require.NoError(t, keys.Remove())
	assert.NoDirExists(t, filepath.Dir(string(keys)))
}

func TestDamagedFileIsNeitherQuotedNorReplaced(t *testing.T) {
	keys := wireguard.KeysIn(t.TempDir())
	require.NoError(t, os.WriteFile(string(keys), []byte(`{"version":1,"private-key":"secret`), 0o600))
	err := keys.Ensure()
	assert.ErrorContains(t, err, "remove it")
	assert.NotContains(t, err.Error(), "secret")
}
