package lxd

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/mapping"
	"lxd-hostnet/tests/fixture"
)

func copyNote[T any](from, to map[string]string, key string) {
	writeNote(to, key, readNote[T](from, key), true)
}

func TestKeysOfTheFirstReleaseOpenWithNothingLost(t *testing.T) {
	var stored map[string]string
	require.NoError(t, json.Unmarshal(fixture.Read(t, "release-0.1.0.json"), &stored))
	published, err := mapping.Decode(stored[mapping.Key])
	require.NoError(t, err)
	again := map[string]string{mapping.Key: published.Encode()}
	copyNote[*facts.ProfileSwitch](stored, again, switchKey)
	copyNote[map[string]facts.Device](stored, again, pinsKey)
	copyNote[facts.AddressPin](stored, again, addressKey)
	copyNote[*facts.NetworkEdit](stored, again, networkKey)
	copyNote[facts.MemberNote](stored, again, memberKey)
	require.Len(t, stored, 6)
	for key, value := range stored {
		t.Run(key, func(t *testing.T) { fixture.AssertKept(t, []byte(value), []byte(again[key])) })
	}
}
