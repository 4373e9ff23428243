package release_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"lxd-hostnet/tools/binary"
	"lxd-hostnet/tools/dist/release"
)

// smallProject has the real files around a program that builds quickly, and prints its arguments.
func smallProject(t *testing.T) string {
	root := t.TempDir()
	shell(t, "../../..", `cp -r *.yaml dispatch hooks icon.svg LICENSE README.md "$1"; cd "$1"; mkdir -p src/cmd/hostnet
		printf 'module lxd-hostnet\ngo 1.24' >go.mod
		printf 'package main\nimport "os"\nfunc main() { os.Stdout.WriteString(os.Args[1] + " " + os.Args[2]) }' >src/cmd/hostnet/main.go`, root)
	return root
}

func shell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	command.Dir = dir
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return strings.TrimSpace(string(output))
}

func write(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, release.Write(t.Context(), release.Options{Root: smallProject(t), Output: dir, Version: "1.2.3", Architectures: []string{binary.Native()}}))
	return dir
}

func TestReleaseIsWholeAndLeavesNoTraceOfFolderTimeOrUmask(t *testing.T) {
	arch, dir := binary.Native(), write(t)
	deb := release.DebName("1.2.3", arch)
	assert.Equal(t, "hostnet_1.2.3_"+arch+": OK\nlxd-hostnet.charm: OK\n"+deb+": OK", shell(t, dir, "sha256sum --check SHA256SUMS"))
	assert.Equal(t, "lxd-hostnet 1.2.3 "+arch, shell(t, dir, `dpkg-deb --show --showformat='${Package} ${Version} ${Architecture}' $1`, deb))
	assert.Equal(t, "completion bash,completion zsh,completion fish,", shell(t, dir, `dpkg-deb -R $1 x; cd x; md5sum --quiet --check DEBIAN/md5sums; cmp usr/bin/hostnet ../hostnet_*
		cd usr/share; for file in bash-completion/completions/hostnet zsh/vendor-completions/_hostnet fish/vendor_completions.d/hostnet.fish; do cat $file; printf ,; done`, deb))

	defer syscall.Umask(syscall.Umask(0o077))
	time.Sleep(time.Second) // archives hold whole seconds
	assert.Equal(t, shell(t, dir, "cat SHA256SUMS"), shell(t, write(t), "cat SHA256SUMS"))
}

func TestBadInputIsNamedAndWritesNothing(t *testing.T) {
	for want, options := range map[string]release.Options{
		`"v1.0"`: {Version: "v1.0"},
		`"vax"`:  {Version: "1", Architectures: []string{"vax"}},
	} {
		options.Output = filepath.Join(t.TempDir(), "dist")
		require.ErrorContains(t, release.Write(t.Context(), options), want)
		_, err := os.Stat(options.Output)
		assert.ErrorIs(t, err, os.ErrNotExist)
	}
}
