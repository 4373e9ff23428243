package charmpack_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"
)

// runEntryPoint runs one of the real scripts on a pretended architecture,
// among programs that only print how they were called.
func runEntryPoint(t *testing.T, script, dispatchPath, machine string, binaries ...string) string {
	t.Helper()
	const echo = "#!/bin/sh\necho \"$JUJU_DISPATCH_PATH: ${0##*/} $*\"\n"
	charm, tools := filepath.Join(t.TempDir(), "the charm"), t.TempDir()
	for _, name := range []string{"dispatch", script} {
		write(t, filepath.Join(charm, name), read(t, filepath.Join(projectRoot, name)), 0o700)
	}
	for _, name := range binaries {
		write(t, filepath.Join(charm, "bin", name), echo, 0o700)
	}
	write(t, filepath.Join(tools, "uname"), "#!/bin/sh\necho "+machine, 0o700)
	write(t, filepath.Join(tools, "status-set"), echo, 0o700)
	write(t, filepath.Join(tools, "action-fail"), echo, 0o700)

	cmd := exec.CommandContext(t.Context(), filepath.Join(charm, script))
	cmd.Env = []string{"PATH=" + tools + ":/usr/bin:/bin", "JUJU_DISPATCH_PATH=" + dispatchPath}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return strings.TrimSpace(string(output))
}

func TestDispatchRunsTheBinaryForTheMachine(t *testing.T) {
	all := []string{"hostnet-amd64", "hostnet-arm64", "hostnet-ppc64el", "hostnet-s390x"}
	for i, machine := range []string{"x86_64", "aarch64", "ppc64le", "s390x"} {
		assert.Equal(t, "hooks/start: "+all[i]+" dispatch", runEntryPoint(t, "dispatch", "hooks/start", machine, all...))
	}
	assert.Equal(t, "hooks/start: hostnet dispatch", runEntryPoint(t, "dispatch", "hooks/start", "aarch64", "hostnet"))
}

func TestDispatchWithoutABinaryExplainsAndSucceeds(t *testing.T) {
	assert.Equal(t, "hooks/start: status-set blocked -- this charm has no binary for riscv64",
		runEntryPoint(t, "dispatch", "hooks/start", "riscv64", "hostnet-amd64", "hostnet"))
	assert.Equal(t, "actions/plan: action-fail -- this charm has no binary for aarch64",
		runEntryPoint(t, "dispatch", "actions/plan", "aarch64", "hostnet-amd64"))
}

// `charmcraft analyse` takes the last word of dispatch for the entry point, and fails if that is no program in the charm.
func TestLastWordOfDispatchNamesAProgramOfTheCharm(t *testing.T) {
	words := strings.Fields(read(t, filepath.Join(projectRoot, "dispatch")))
	entryPoint, err := os.Stat(filepath.Join(projectRoot, words[len(words)-1]))
	require.NoError(t, err)
	assert.True(t, entryPoint.Mode().IsRegular() && entryPoint.Mode()&0o100 != 0)
}

func TestEachHookDispatchesItsOwnName(t *testing.T) {
	hooks, err := os.ReadDir(filepath.Join(projectRoot, "hooks"))
	require.NoError(t, err)
	require.NotEmpty(t, hooks)
	for _, hook := range hooks {
		script := "hooks/" + hook.Name()
		assert.Equal(t, script+": hostnet dispatch", runEntryPoint(t, script, "", "x86_64", "hostnet"))
	}
}

func TestCharmcraftFileRepeatsNothingThatCharmcraftRefusesTwice(t *testing.T) {
	var project map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(read(t, filepath.Join(projectRoot, "charmcraft.yaml"))), &project))
	assert.Equal(t, "charm", project["type"])
	for _, key := range []string{"name", "summary", "description", "config", "actions", "base"} {
		assert.NotContains(t, project, key)
	}
}
