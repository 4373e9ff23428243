package lab

import (
	"cmp"
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

//go:embed files cmd/labnet/main.go
var embedded embed.FS

// asset returns a file of the files directory.
func asset(name string) string {
	data, err := embedded.ReadFile("files/" + name)
	if err != nil {
		panic(err) // The names are constants.
	}
	return string(data)
}

// file is a symbolic link to target, a copy of source, or else text.
type file struct {
	text, source, target string
	mode                 fs.FileMode
}

// tree is a set of files by their relative paths.
type tree map[string]file

// write creates the tree under root, all owned by one user and group id.
func (t tree) write(root string, owner int) error {
	for name, f := range t {
		if err := f.write(filepath.Join(root, name)); err != nil {
			return err
		}
	}
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			err = os.Chmod(path, 0o755) // Whatever the umask is.
		}
		return errors.Join(err, os.Lchown(path, owner, owner))
	})
}

func (f file) write(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if f.target != "" {
		return os.Symlink(f.target, path)
	}
	data := []byte(f.text)
	if f.source != "" {
		var err error
		if data, err = os.ReadFile(f.source); err != nil {
			return err
		}
	}
	if err := os.WriteFile(path, data, 0o600); err != nil {
		return err
	}
	return os.Chmod(path, cmp.Or(f.mode, 0o644))
}

// shiftOwners moves every file under root into the nodes' range of ids.
func shiftOwners(root string) error {
	return filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		if stat.Uid >= idBase {
			return nil // A hard link to a file that is done.
		}
		if err := os.Lchown(path, idBase+int(stat.Uid), idBase+int(stat.Gid)); err != nil {
			return err
		}
		if info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
			return os.Chmod(path, info.Mode()) // A change of owner clears these bits.
		}
		return nil
	})
}

// emptyDir removes all that is in dir.
func emptyDir(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}
