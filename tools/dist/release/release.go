// Package release writes the charm, the binaries, the Debian packages and their checksums.
// The same sources, version, Go toolchain and dpkg give the same bytes.
package release

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/google/renameio/v2"

	"lxd-hostnet/tools/binary"
	"lxd-hostnet/tools/packcharm/charmpack"
)

// Options says what to release.
type Options struct {
	// Root is the project's folder, and Output the one to write to.
	Root, Output string
	Version      string
	// Architectures are Debian's names; empty means all.
	Architectures []string
	// Progress, if set, hears of each slow step.
	Progress io.Writer
}

// versionPattern is what dpkg takes for a version with no revision.
var versionPattern = regexp.MustCompile(`^[0-9][0-9A-Za-z.+~]*$`)

const (
	charmName = "lxd-hostnet.charm"
	sumsName  = "SHA256SUMS"
)

// Write builds everything before it writes anything.
func Write(ctx context.Context, o Options) error {
	if !versionPattern.MatchString(o.Version) {
		return fmt.Errorf("version %q: start with a digit, and use letters, digits and .+~ as in 1.2.0~rc1", o.Version)
	}
	if len(o.Architectures) == 0 {
		o.Architectures = binary.Architectures()
	}
	progress := cmp.Or(o.Progress, io.Discard)
	built := map[string][]byte{}
	// The native binary is always built, since it prints the completions.
	for _, arch := range append(slices.Clone(o.Architectures), binary.Native()) {
		if built[arch] != nil {
			continue
		}
		fmt.Fprintln(progress, "==> building for", arch)
		var err error
		if built[arch], err = binary.Build(ctx, o.Root, arch, o.Version); err != nil {
			return err
		}
	}
	fmt.Fprintln(progress, "==> packing")
	files, err := pack(ctx, o, built)
	if err != nil {
		return err
	}
	return publish(o.Output, files)
}

// file is one of a release or of a package.
type file struct {
	mode    os.FileMode
	content []byte
}

func pack(ctx context.Context, o Options, built map[string][]byte) (map[string]file, error) {
	scratch, err := os.MkdirTemp("", "hostnet-dist-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	common, err := commonFiles(ctx, o.Root, scratch, built[binary.Native()])
	if err != nil {
		return nil, err
	}
	files := map[string]file{}
	for _, arch := range o.Architectures {
		deb, err := packDeb(ctx, filepath.Join(scratch, arch), o.Version, arch, built[arch], common)
		if err != nil {
			return nil, err
		}
		files[fmt.Sprintf("hostnet_%s_%s", o.Version, arch)] = file{0o755, built[arch]}
		files[DebName(o.Version, arch)] = file{0o644, deb}
	}

	charmed, err := charmpack.Architectures(o.Root)
	charmed = slices.DeleteFunc(charmed, func(arch string) bool { return !slices.Contains(o.Architectures, arch) })
	if err != nil || len(charmed) == 0 {
		return files, err
	}
	path := filepath.Join(scratch, charmName)
	if err := charmpack.Pack(ctx, charmpack.Options{Root: o.Root, Version: o.Version, Output: path, Architectures: charmed, Built: built}); err != nil {
		return nil, err
	}
	charm, err := os.ReadFile(path)
	files[charmName] = file{0o644, charm}
	return files, err
}

// publish writes the checksums last.
func publish(dir string, files map[string]file) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := renameio.WriteFile(filepath.Join(dir, name), files[name].content, files[name].mode); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(files[name].content), name)
	}
	return renameio.WriteFile(filepath.Join(dir, sumsName), sums, 0o644)
}
