package release

import (
	"context"
	"crypto/md5"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

//go:embed debian
var debian embed.FS

// epoch dates every file. It is the one that the charm's have.
var epoch = time.Date(1980, time.January, 1, 0, 0, 0, 0, time.UTC)

var completions = map[string]string{
	"bash": "usr/share/bash-completion/completions/hostnet",
	"zsh":  "usr/share/zsh/vendor-completions/_hostnet",
	"fish": "usr/share/fish/vendor_completions.d/hostnet.fish",
}

// DebName is the name of a package's file.
func DebName(version, arch string) string { return fmt.Sprintf("lxd-hostnet_%s_%s.deb", version, arch) }

// commonFiles is what the packages of all architectures hold, by path.
func commonFiles(ctx context.Context, root, scratch string, native []byte) (map[string]file, error) {
	files := map[string]file{}
	for source, name := range map[string]string{"README.md": "README.md", "LICENSE": "copyright"} {
		content, err := os.ReadFile(filepath.Join(root, source))
		if err != nil {
			return nil, err
		}
		files["usr/share/doc/lxd-hostnet/"+name] = file{0o644, content}
	}
	program := filepath.Join(scratch, "hostnet")
	if err := os.WriteFile(program, native, 0o700); err != nil {
		return nil, err
	}
	for shell, path := range completions {
		script, err := exec.CommandContext(ctx, program, "completion", shell).Output()
		if err != nil {
			return nil, fmt.Errorf("print the completion for %s: %w", shell, err)
		}
		files[path] = file{0o644, script}
	}
	return files, nil
}

// packDeb lays the package out in dir, and has dpkg-deb pack it.
func packDeb(ctx context.Context, dir, version, arch string, program []byte, common map[string]file) ([]byte, error) {
	files := maps.Clone(common)
	files["usr/bin/hostnet"] = file{0o755, program}
	maps.Copy(files, controlFiles(version, arch, files))
	if err := layOut(dir, files); err != nil {
		return nil, fmt.Errorf("lay out the package for %s: %w", arch, err)
	}
	command := exec.CommandContext(ctx, "dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", dir, dir+".deb")
	command.Env = append(os.Environ(), fmt.Sprint("SOURCE_DATE_EPOCH=", epoch.Unix()))
	if output, err := command.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("dpkg-deb for %s: %w\n%s", arch, err, output)
	}
	return os.ReadFile(dir + ".deb")
}

func controlFiles(version, arch string, data map[string]file) map[string]file {
	var sums []byte
	kibibytes := 0
	for _, path := range slices.Sorted(maps.Keys(data)) {
		sums = fmt.Appendf(sums, "%x  %s\n", md5.Sum(data[path].content), path)
		kibibytes += (len(data[path].content) + 1023) / 1024
	}
	embedded := func(name string) []byte {
		content, _ := debian.ReadFile("debian/" + name) // the build would have failed without it
		return content
	}
	control := strings.NewReplacer("@VERSION@", version, "@ARCH@", arch, "@SIZE@", fmt.Sprint(kibibytes)).Replace(string(embedded("control")))
	files := map[string]file{"DEBIAN/control": {0o644, []byte(control)}, "DEBIAN/md5sums": {0o644, sums}}
	for _, script := range []string{"postinst", "prerm", "postrm"} {
		files["DEBIAN/"+script] = file{0o755, embedded(script)}
	}
	return files
}

// layOut sets every mode itself, so that the umask leaves no trace.
func layOut(dir string, files map[string]file) error {
	for name, f := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, f.content, f.mode), os.Chmod(path, f.mode)); err != nil {
			return err
		}
	}
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		return os.Chmod(path, 0o755)
	})
}
