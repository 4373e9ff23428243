// Package promtool has Prometheus' own tool judge our metrics and rules.
package promtool

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/project"
)

// Run fails the test unless promtool succeeds. Without the tool it skips the test, or with CI=true fails it.
func Run(t testing.TB, stdin string, args ...string) string {
	t.Helper()
	tool, err := exec.LookPath(filepath.Join(project.Root(), ".cache/bin/promtool"))
	if err != nil {
		tool, err = exec.LookPath("promtool")
	}
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("promtool is missing: run scripts/setup promtool")
	}
	require.NoError(t, err)
	command := exec.CommandContext(t.Context(), tool, args...)
	command.Stdin = strings.NewReader(stdin)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}
