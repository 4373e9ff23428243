package txn

import (
	"encoding/json"
	"os"
	"path/filepath"

	"lxd-hostnet/src/host/file"
	"lxd-hostnet/src/state"
	"lxd-hostnet/src/stored"
)

func (s Store) narrowingPath() string { return filepath.Join(s.Dir, "narrowing.json") }

// Narrowing returns the one that has yet to be merged into the state, or nil. Load includes it.
func (s Store) Narrowing() *state.Narrowing {
	narrowing, err := read(s, s.narrowingPath(), func(data []byte) (*state.Narrowing, error) {
		n := &state.Narrowing{}
		return n, stored.Decode(data, state.Version, n)
	})
	if err != nil {
		return nil
	}
	return narrowing
}

// SetNarrowing stores one, or none. The caller holds the firewall's lock.
func (s Store) SetNarrowing(narrowing *state.Narrowing) error {
	if narrowing == nil {
		defer file.RemoveEmptyDir(s.Dir)
		return s.remove(s.narrowingPath())
	}
	data, err := json.Marshal(narrowing)
	if err == nil {
		err = os.MkdirAll(s.Dir, 0o700)
	}
	if err != nil {
		return err
	}
	return s.write(s.narrowingPath(), data)
}
