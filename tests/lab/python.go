package lab

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
)

// addPython gives the guest image the node image's python3, standing in for that of Ubuntu's images.
// Each launch unpacks it, so it has only the modules that guest-python.py names.
func addPython(ctx context.Context, files tree, root string) error {
	listing, err := output(exec.CommandContext(ctx, "chroot", root, "python3", "-I", "-S", "-B", "-c", asset("guest-python.py")), "list the files of python3")
	if err != nil {
		return err
	}
	for line := range strings.Lines(listing) {
		source, path, _ := strings.Cut(strings.TrimSpace(line), " ")
		files["rootfs"+path] = file{source: filepath.Join(root, source), mode: 0o755}
	}
	return nil
}
