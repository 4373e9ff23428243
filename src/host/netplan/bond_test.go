package netplan

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
)

func TestOnlyLinksThatHaveJoinedABondAreLeftUnmanaged(t *testing.T) {
	links := fstest.MapFS{"bond0/bonding/slaves": {}, "eno3/mtu": {}, "eno4/brport/state": {}}
	assert.Empty(t, unmanagedSettings(bondMembers(links)))

	for _, member := range []string{"eno1", "eno2", "!eno5"} {
		links[member+"/bonding_slave/state"] = &fstest.MapFile{}
	}
	assert.Equal(t, "[Match]\nName=eno1 eno2\n[Link]\nUnmanaged=yes\n", unmanagedSettings(bondMembers(links)))
}

func TestWhichSystemdLeavesBondMembersUp(t *testing.T) {
	for version, want := range map[string]bool{
		"":                                       false,
		"systemd 249 (249.11-0ubuntu3.12)\n+PAM": false,
		"systemd 252 (252.39-1~deb12u1)\n+PAM":   false,
		"systemd 255 (255.2-3ubuntu2)\n+PAM":     false,
		"systemd 255 (255.4-1ubuntu8.4)\n+PAM":   true,
		"systemd 257 (257-2)\n+PAM":              true,
	} {
		assert.Equal(t, want, leavesMembersUp(version), version)
	}
}
