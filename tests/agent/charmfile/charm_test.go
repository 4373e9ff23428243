package charmfile_test

import (
	"archive/zip"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/agent/charmfile"
)

const named = "name: a\nsummary: s\ndescription: d\n"

// read packs a valid charm with some files replaced, and reads it.
func read(t *testing.T, prefix string, mode fs.FileMode, replaced map[string]string) (*charmfile.Charm, error) {
	t.Helper()
	files := map[string]string{
		"metadata.yaml": named, "dispatch": "#!/bin/sh",
		"manifest.yaml": `bases: [{name: ubuntu, channel: "24.04", architectures: [arm64]}]`,
	}
	maps.Copy(files, replaced)
	path := filepath.Join(t.TempDir(), "a.charm")
	file, err := os.Create(path)
	require.NoError(t, err)
	archive := zip.NewWriter(file)
	for name, content := range files {
		header := &zip.FileHeader{Name: prefix + name}
		header.SetMode(mode)
		member, err := archive.CreateHeader(header)
		require.NoError(t, err)
		_, err = member.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(archive.Close(), file.Close()))
	return charmfile.Read(path)
}

func TestAValidCharmSupportsOnlyItsBases(t *testing.T) {
	charm, err := read(t, "", 0o755, nil)
	require.NoError(t, err)
	assert.True(t, charm.Supports("24.04", "arm64"))
	assert.False(t, charm.Supports("24.04", "amd64"))
	assert.False(t, charm.Supports("22.04", "arm64"))
}

func TestMembersNeedExactNamesAndModes(t *testing.T) {
	for _, prefix := range []string{"./", "top/"} {
		_, err := read(t, prefix, 0o755, nil)
		require.ErrorContains(t, err, "metadata.yaml is not at the top")
	}
	_, err := read(t, "", 0o644, nil)
	require.ErrorContains(t, err, "not executable")
}

func TestWhatJujuRefusesIsRefused(t *testing.T) {
	for _, test := range []struct{ file, content, want string }{
		{"../outside", "", "leads out"},
		{"metadata.yaml", "name: a\nsummary: s", "description"},
		{"metadata.yaml", named + "series: [noble]", "series"},
		{"metadata.yaml", named + "min-juju-version: 3.6.0", "min-juju-version"},
		{"metadata.yaml", named + "subordinate: true\nrequires: {host: juju-info}", "container scope"},
		{"metadata.yaml", named + "provides: {x: i}\npeers: {x: i}", "twice"},
		{"metadata.yaml", named + "requires: {juju-info: {interface: juju-info, scope: container}}", "reserved"},
		{"metadata.yaml", named + "provides: {x: juju-info}", "reserved"},
		{"metadata.yaml", named + "extra-bindings: {}", "empty"},
		{"metadata.yaml", named + "extra-bindings: {x: 1}", "no value"},
		{"metadata.yaml", named + "peers: {x: i}\nextra-bindings: {x: }", "name of its own"},
		{"manifest.yaml", "bases: [{name: ubuntu, channel: 24.04}]", "quote it"},
		{"manifest.yaml", "{}", "no bases"},
		{"config.yaml", "options: {x: {type: list}}", "unknown type"},
		{"config.yaml", "options: {x: {type: string, default: off}}", "bool"},
		{"config.yaml", `options: {x: {type: int, default: "1"}}`, "string"},
		{"actions.yaml", "show_network: {}", "invalid or reserved"},
		{"actions.yaml", "juju-x: {}", "invalid or reserved"},
		{"actions.yaml", "a: {params: {x: {type: int}}}", "invalid schema"},
		{"actions.yaml", "a: {params: {x: {type: string, required: true}}}", "invalid schema"},
		{"actions.yaml", `a: {params: {x: {$ref: "#"}}}`, "$ref"},
		{"actions.yaml", "a: {parallel: maybe}", "parallel"},
	} {
		_, err := read(t, "", 0o755, map[string]string{test.file: test.content})
		assert.ErrorContains(t, err, test.want, test.content)
	}
}
