package rig

import (
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/project"
	"lxd-hostnet/tools/binary"
	"lxd-hostnet/tools/dist/release"
)

// PutPackage builds the real Debian package, for this architecture, and returns its path on the machine.
func (m *Machine) PutPackage(version string) string {
	m.t.Helper()
	dir, name := m.t.TempDir(), release.DebName(version, binary.Native())
	require.NoError(m.t, release.Write(m.t.Context(), release.Options{Root: project.Root(), Output: dir, Version: version, Architectures: []string{binary.Native()}}))
	deb, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(m.t, err)
	m.Put("/opt/"+name, string(deb), 0o644)
	return "/opt/" + name
}
