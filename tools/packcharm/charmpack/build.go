package charmpack

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// build returns a static hostnet binary that records nothing of the folder,
// the checkout's state or the builder's Go settings.
func build(ctx context.Context, root, arch, version string) ([]byte, error) {
	dir, err := os.MkdirTemp("", "packcharm-")
	if err != nil {
		return nil, fmt.Errorf("build for %s: %w", arch, err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "hostnet")

	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false",
		"-ldflags", "-s -w -buildid= -X lxd-hostnet/src/version.Version="+version,
		"-o", path, "./src/cmd/hostnet")
	cmd.Dir = root
	// An empty GOFLAGS would fall back to the user's "go env -w" value.
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch,
		"GOAMD64=v1", "GOARM64=v8.0", "GOFLAGS=-mod=readonly", "GOWORK=off")
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build for %s: %w\n%s", arch, err, output)
	}
	binary, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("build for %s: %w", arch, err)
	}
	return binary, nil
}
