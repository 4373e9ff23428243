package connect

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/fixture"
)

func TestConnectionOfTheFirstReleaseOpensWithNothingLost(t *testing.T) {
	c, err := load("testdata/release-0.1.0.json")
	require.NoError(t, err)
	require.Equal(t, "cloud --via lxd", c.Arguments())
	again, err := json.Marshal(c)
	require.NoError(t, err)
	fixture.AssertKept(t, fixture.Read(t, "release-0.1.0.json"), again)
}
