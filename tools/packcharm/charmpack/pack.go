// Package charmpack builds the charm archive. The same sources, version and Go
// toolchain give the same bytes, wherever and whenever they are packed.
package charmpack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"lxd-hostnet/tools/binary"
)

// Options says what to pack.
type Options struct {
	// Root is the project's folder; empty means the current one.
	Root string
	// Version is what the binaries report.
	Version string
	// Output is the file to write. Its folder is created.
	Output string
	// Architectures are Juju's names; empty means all in charmcraft.yaml.
	Architectures []string
	// Built holds the binaries that need not be built again, by architecture.
	Built map[string][]byte
}

// Architectures lists those that the charm runs on.
func Architectures(root string) ([]string, error) {
	bases, err := readBases(root, nil)
	return bases.architectures(), err
}

// Pack builds the binaries and writes the charm. A failure leaves any earlier
// output as it was.
func Pack(ctx context.Context, options Options) error {
	if options.Output == "" {
		return errors.New("no output file was named")
	}
	root := cmp.Or(options.Root, ".")
	bases, err := readBases(root, options.Architectures)
	if err != nil {
		return err
	}
	members, err := readSources(root)
	if err != nil {
		return err
	}
	manifest, err := bases.manifest()
	if err != nil {
		return err
	}
	members = append(members,
		member{"manifest.yaml", plain, manifest},
		member{"version", plain, []byte(options.Version + "\n")})
	for _, arch := range bases.architectures() {
		program := options.Built[arch]
		if program == nil {
			if program, err = binary.Build(ctx, root, arch, options.Version); err != nil {
				return err
			}
		}
		members = append(members, member{"bin/hostnet-" + arch, executable, program})
	}
	return writeArchive(options.Output, members)
}

// readSources reads the files that ship unchanged. Their modes are fixed here,
// since those on disk depend on the umask.
func readSources(root string) ([]member, error) {
	modes := map[string]fs.FileMode{
		"metadata.yaml": plain, "config.yaml": plain, "actions.yaml": plain,
		"README.md": plain, "LICENSE": plain, "icon.svg": plain, "dispatch": executable,
	}
	hooks, err := os.ReadDir(filepath.Join(root, "hooks"))
	if err != nil {
		return nil, fmt.Errorf("list the hooks: %w", err)
	}
	for _, hook := range hooks {
		modes["hooks/"+hook.Name()] = executable
	}
	var members []member
	for name, mode := range modes {
		content, err := os.ReadFile(filepath.Join(root, name))
		if err != nil {
			return nil, fmt.Errorf("read the charm's files: %w", err)
		}
		members = append(members, member{name, mode, content})
	}
	return members, nil
}
