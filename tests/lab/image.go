package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

const (
	// cacheDir keeps what is slow to build. It is safe to delete while no lab is up.
	cacheDir     = "/var/cache/hostnet-lab"
	buildTimeout = 30 * time.Minute

	guestImageFile = "usr/local/share/lab/guest.tar"
)

// images are the paths of the cached parts that labs are made from.
type images struct {
	root, labnet string
}

// Prepare builds and caches the lab's images, which the first Up would otherwise do.
func Prepare(ctx context.Context, platform Platform, progress io.Writer) error {
	platform, err := platform.resolve()
	if err := errors.Join(err, Available()); err != nil {
		return err
	}
	_, err = prepareImages(ctx, platform.Debian, reporter(progress))
	return err
}

func prepareImages(ctx context.Context, release Debian, report reportFunc) (images, error) {
	ctx, cancel := context.WithTimeout(ctx, buildTimeout)
	defer cancel()
	source, err := embedded.ReadFile("cmd/labnet/main.go")
	if err != nil {
		return images{}, err
	}
	labnet, err := cached(ctx, report, "labnet", string(source), func(dir string) error {
		return buildProgram(ctx, dir, "labnet", source)
	})
	if err != nil {
		return images{}, err
	}
	recipe := fmt.Sprint(asset("packages.txt"), asset("image.sh"), idBase)
	node, err := cached(ctx, report, "debian-"+string(release), recipe, func(dir string) error {
		return buildRoot(ctx, release, filepath.Join(dir, "root"), report)
	})
	return images{root: filepath.Join(node, "root"), labnet: filepath.Join(labnet, "labnet")}, err
}

// cached returns the directory that build fills for this recipe. Only one
// process builds it, and it appears whole or not at all.
func cached(ctx context.Context, report reportFunc, name, recipe string, build func(dir string) error) (string, error) {
	sum := sha256.Sum256([]byte(runtime.GOARCH + recipe))
	dir := filepath.Join(cacheDir, fmt.Sprintf("%s-%x", name, sum[:8]))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(cacheDir, 0o755); err != nil {
		return "", err
	}
	report("building %s, once, in %s", name, cacheDir)
	lock := flock.New(filepath.Join(cacheDir, name+".lock"))
	if _, err := lock.TryLockContext(ctx, 200*time.Millisecond); err != nil {
		return "", fmt.Errorf("wait for another build of %s: %w", name, err)
	}
	defer lock.Close()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	partial := filepath.Join(cacheDir, name+".partial")
	if err := errors.Join(os.RemoveAll(partial), os.Mkdir(partial, 0o755)); err != nil {
		return "", err
	}
	if err := build(partial); err != nil {
		return "", errors.Join(fmt.Errorf("build %s: %w", name, err), os.RemoveAll(partial))
	}
	return dir, os.Rename(partial, dir)
}

// buildProgram compiles an embedded source, so that a lab needs no checkout.
func buildProgram(ctx context.Context, dir, name string, source []byte) error {
	if err := os.WriteFile(filepath.Join(dir, "main.go"), source, 0o644); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-ldflags=-s -w", "-o", name, "main.go")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	_, err := output(cmd, "go build")
	return err
}

// buildRoot installs Debian in root, owned by the nodes' ids.
func buildRoot(ctx context.Context, release Debian, root string, report reportFunc) error {
	if err := installDebian(ctx, release, root, asset("packages.txt"), asset("image.sh"), report); err != nil {
		return err
	}
	return shiftOwners(root)
}

// installDebian installs the packages in root, and then runs the script there.
func installDebian(ctx context.Context, release Debian, root, packages, script string, report reportFunc) error {
	// In namespaces of its own, a build that is killed leaves no mount or process.
	cmd := exec.CommandContext(ctx, "unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "--",
		"mmdebstrap", "--mode=root", "--variant=minbase",
		"--include="+strings.Join(strings.Fields(packages), ","),
		`--customize-hook=chroot "$1" sh -ec "$LAB_IMAGE_SCRIPT"`,
		suites[release], root)
	cmd.Env = append(os.Environ(), "LAB_IMAGE_SCRIPT="+script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	log := &buildLog{report: report}
	cmd.Stdout, cmd.Stderr = log, log
	runtime.LockOSThread() // Pdeathsig follows the thread that started the process.
	defer runtime.UnlockOSThread()
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("mmdebstrap: %w\n%s", err, log.text.String())
	}
	return nil
}

// buildLog keeps mmdebstrap's output, and reports the lines that name its stages.
type buildLog struct {
	text   strings.Builder
	report reportFunc
}

func (b *buildLog) Write(data []byte) (int, error) {
	for line := range strings.Lines(string(data)) {
		if stage, found := strings.CutPrefix(strings.TrimSpace(line), "I: "); found && strings.HasSuffix(stage, "...") {
			b.report("  %s", stage)
		}
	}
	return b.text.Write(data)
}

// writeSharedLayer lays out what all nodes of this lab have on top of the image.
func (l *Lab) writeSharedLayer(ctx context.Context, from images, opts Options) error {
	if err := errors.Join(os.Symlink(from.root, l.image()), os.Mkdir(l.path("nodes"), 0o755)); err != nil {
		return err
	}
	guestImage, err := l.packGuestImage(ctx, from)
	if err != nil {
		return err
	}
	shared := tree{
		"usr/local/bin/labnet": {source: from.labnet, mode: 0o755},
		guestImageFile:         {source: guestImage},
		"etc/resolv.conf":      {target: "../run/systemd/resolve/stub-resolv.conf"},
	}
	if opts.Hostnet != "" {
		shared[HostnetPath] = file{source: opts.Hostnet, mode: 0o755}
	}
	if opts.LXD != "" {
		if err := shared.addLXD(opts.LXD); err != nil {
			return err
		}
	}
	return shared.write(l.path("shared"), idBase)
}

// packGuestImage writes an LXD image of busybox, labnet and a small python3, and returns its path.
func (l *Lab) packGuestImage(ctx context.Context, from images) (string, error) {
	busybox := filepath.Join(from.root, "bin/busybox")
	applets, err := output(exec.CommandContext(ctx, busybox, "--list"), "list the applets of busybox")
	if err != nil {
		return "", err
	}
	architecture, err := output(exec.CommandContext(ctx, "uname", "-m"), "uname")
	if err != nil {
		return "", err
	}
	files := tree{
		"metadata.yaml":      {text: "creation_date: 1\narchitecture: " + architecture},
		"rootfs/bin/busybox": {source: busybox, mode: 0o755},
		"rootfs/bin/labnet":  {source: from.labnet, mode: 0o755},
		"rootfs/sbin/init":   {target: "../bin/busybox"},
		"rootfs/etc/inittab": {text: asset("guest-inittab")},
		"rootfs/etc/rc":      {text: asset("guest-rc.sh"), mode: 0o755},
		"rootfs/etc/udhcpc":  {text: asset("guest-udhcpc.sh"), mode: 0o755},
		"rootfs/etc/passwd":  {text: "root:x:0:0:root:/root:/bin/sh\n"},
		"rootfs/etc/group":   {text: "root:x:0:\n"},
	}
	for _, dir := range []string{"dev", "proc", "sys", "run", "tmp", "root"} {
		files["rootfs/"+dir+"/.keep"] = file{}
	}
	for applet := range strings.FieldsSeq(applets) {
		if applet != "busybox" {
			files["rootfs/bin/"+applet] = file{target: "busybox"}
		}
	}
	if err := addPython(ctx, files, from.root); err != nil {
		return "", err
	}
	if err := files.write(l.path("guest"), 0); err != nil {
		return "", err
	}
	archive := l.path("guest.tar")
	_, err = output(exec.CommandContext(ctx, "tar", "-C", l.path("guest"), "-cf", archive, "metadata.yaml", "rootfs"), "pack the guest image")
	return archive, err
}
