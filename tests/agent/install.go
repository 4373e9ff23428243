package agent

import (
	"context"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"lxd-hostnet/tests/agent/charmfile"
)

// The tools' source is embedded so that a model works from any folder.
//
//go:embed jujuc/main.go wire/wire.go
var toolSource embed.FS

// toolBinary builds jujuc, once for the process.
var toolBinary = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "jujuc-")
	if err != nil {
		return nil, fmt.Errorf("build the hook tools: %w", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.CopyFS(dir, toolSource); err != nil {
		return nil, fmt.Errorf("build the hook tools: %w", err)
	}
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module lxd-hostnet/tests/agent\ngo 1.21\n"), 0o600); err != nil {
		return nil, fmt.Errorf("build the hook tools: %w", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", "binary", "./jujuc")
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOFLAGS=-mod=readonly")
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the hook tools: %w\n%s", err, output)
	}
	return os.ReadFile(filepath.Join(dir, "binary"))
})

// CharmDir returns the folder on the host into which the charm is unpacked.
func (u *Unit) CharmDir() string {
	return path.Join(u.model.options.DataDir, "agents", u.tag(), "charm")
}

func (u *Unit) toolsDir() string { return path.Join(u.model.options.DataDir, "tools", u.tag()) }

func (u *Unit) tag() string { return "unit-" + strings.ReplaceAll(u.name, "/", "-") }

// installFiles puts the tools and the charm on the host, in place of whatever was there.
func (u *Unit) installFiles(ctx context.Context, charm *charmfile.Charm) error {
	const (
		emptyDir     = `rm -rf "$1"; mkdir -p "$1"; cd "$1"; shift; `
		installTools = emptyDir + `cat >jujuc; chmod 755 jujuc; for tool; do ln -s jujuc "$tool"; done`
		installCharm = emptyDir + `tar -xpmf -`
	)
	args := append([]string{u.toolsDir()}, toolNames(u.model.options.Version)...)
	if _, err := shell(ctx, u.machine.host, u.model.toolBinary, installTools, args...); err != nil {
		return fmt.Errorf("install the tools of %s: %w", u.name, err)
	}
	if _, err := shell(ctx, u.machine.host, charm.Tar, installCharm, u.CharmDir()); err != nil {
		return fmt.Errorf("unpack the charm of %s: %w", u.name, err)
	}
	return nil
}

func (u *Unit) deleteFiles(ctx context.Context) error {
	if _, err := shell(ctx, u.machine.host, nil, `rm -rf "$@"`, path.Dir(u.CharmDir()), u.toolsDir()); err != nil {
		return fmt.Errorf("delete the files of %s: %w", u.name, err)
	}
	return nil
}
