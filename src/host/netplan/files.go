// Package netplan reads the files that the network is built from, and drives netplan and networkd.
package netplan

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/program"
)

var patterns = []string{
	"/lib/netplan/*.yaml", "/etc/netplan/*.yaml", "/run/netplan/*.yaml",
	"/etc/systemd/network/10-netplan-*.d/*.conf",
	"/etc/sysctl.conf", "/etc/sysctl.d/*.conf",
	"/etc/cloud/cloud.cfg.d/*hostnet*",
}

// Files reads netplan's files, the drop-ins for its output, and lasting sysctls.
func Files() (map[string]*facts.Content, error) {
	files := map[string]*facts.Content{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			info, err := os.Stat(path)
			if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() || filepath.Base(path)[0] == '.' {
				continue
			}
			data, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			files[path] = &facts.Content{Data: data, Mode: info.Mode().Perm()}
		}
	}
	return files, nil
}

// HasCloudInit reports whether cloud-init is installed.
func HasCloudInit() bool {
	_, err := os.Stat("/etc/cloud/cloud.cfg.d")
	return err == nil
}

// Generate has netplan write networkd's files.
func Generate(ctx context.Context) error {
	_, err := program.Run(ctx, nil, "netplan", "generate")
	return err
}
