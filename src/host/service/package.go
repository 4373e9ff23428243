package service

import (
	"context"

	"lxd-hostnet/src/host/program"
)

// Package is a Debian package that holds this program.
type Package struct{ Name, Command string }

// Installed reports whether dpkg has the package, whole.
func (p Package) Installed(ctx context.Context) bool {
	status, err := program.Run(ctx, nil, "dpkg-query", "--show", "--showformat=${db:Status-Status}", p.Name)
	return err == nil && status == "installed"
}

// Configure has the package's own program do what it does on installation.
func (p Package) Configure(ctx context.Context) error {
	_, err := program.Run(ctx, nil, p.Command, "package", "configure")
	return err
}
