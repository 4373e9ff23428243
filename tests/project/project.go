// Package project finds the project's own files.
package project

import (
	"os"
	"path/filepath"
)

// Root is the project's folder. Tests run below it.
func Root() string {
	dir, _ := os.Getwd()
	for parent := filepath.Dir(dir); parent != dir; dir, parent = parent, filepath.Dir(parent) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}
