package service

import (
	"bytes"
	"os"
	"path/filepath"

	"lxd-hostnet/src/host/file"
)

// Binary is a lasting copy of this program. Units can't run the original:
// a refresh rewrites a charm's folder, and a user may delete or replace a download.
type Binary string

// Install copies the running program there, and reports whether that changed it.
func (b Binary) Install() (changed bool, err error) {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return false, err
	}
	if err := os.MkdirAll(filepath.Dir(string(b)), 0o755); err != nil {
		return false, err
	}
	return file.Ensure(string(b), self, 0o755)
}

// IsThis reports whether the copy is of the running program.
func (b Binary) IsThis() bool {
	running, _ := os.Stat("/proc/self/exe")
	if stored, err := os.Stat(string(b)); err == nil && os.SameFile(running, stored) {
		return true // the daemon is spared reading both
	}
	self, selfErr := os.ReadFile("/proc/self/exe")
	copied, copyErr := os.ReadFile(string(b))
	return selfErr == nil && copyErr == nil && bytes.Equal(self, copied)
}

// IsAnother reports whether the copy exists, and is of another program.
func (b Binary) IsAnother() bool {
	_, err := os.Stat(string(b))
	return err == nil && !b.IsThis()
}

// Remove deletes the copy, and its folder if that is then empty.
func (b Binary) Remove() error {
	err := file.Remove(string(b))
	file.RemoveEmptyDir(filepath.Dir(string(b)))
	return err
}
