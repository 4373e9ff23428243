// Package txn keeps the state and the journal on disk, and makes a change all or nothing.
package txn

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"lxd-hostnet/src/host/file"
	"lxd-hostnet/src/state"
)

// Store is where the state, the journal and the lock live.
type Store struct {
	Dir      string
	LockPath string
}

// System is the store of this host.
var System = Store{Dir: "/var/lib/hostnet", LockPath: "/run/hostnet.lock"}

const stateFile = "state.json"

// StatePath is the file that holds the committed state.
func (s Store) StatePath() string { return filepath.Join(s.Dir, stateFile) }

// Load reads the committed state. A host with none has never been touched.
func (s Store) Load() (state.State, error) {
	// Between a commit and its tidying up, the newer state is still in the journal's folder.
	for _, path := range []string{filepath.Join(s.path(committed), stateFile), s.StatePath()} {
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return state.State{}, err
		}
		loaded, err := state.Decode(data)
		if err != nil {
			return loaded, fmt.Errorf("can't read %s: %w; use the hostnet that wrote it, or delete it and apply again", path, err)
		}
		return loaded, nil
	}
	return state.New(), nil
}

// Save stores the state if it has changed. A blank state leaves no file behind.
func (s Store) Save(st state.State) error {
	data, err := st.Encode()
	if err != nil {
		return err
	}
	if blank, _ := state.New().Encode(); bytes.Equal(data, blank) {
		if err := file.Remove(s.StatePath()); err != nil {
			return err
		}
		file.RemoveEmptyDir(s.Dir)
		return nil
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	_, err = file.Ensure(s.StatePath(), data, 0o600)
	return err
}
