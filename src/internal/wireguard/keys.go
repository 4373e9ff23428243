package wireguard

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"lxd-hostnet/src/host/file"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/stored"
)

const keyFileVersion = 1

// KeyFile is the path of the one place that has the host's private keys. Whoever writes to it holds the host's lock.
type KeyFile string

// KeysIn names that file in the state's folder.
func KeysIn(dir string) KeyFile { return KeyFile(filepath.Join(dir, "wireguard.json")) }

// privateKeys is the file's content. Either key may be empty.
type privateKeys struct {
	Version int    `json:"version"`
	Key     []byte `json:"private-key"`
	Next    []byte `json:"next-private-key,omitempty"`
}

// errDamaged quotes nothing of the file.
var errDamaged = errors.New("it is damaged, or from a newer hostnet; to go on with a new key, remove it")

func (f KeyFile) read() (keys privateKeys, _ error) {
	data, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return keys, nil
	} else if err != nil {
		return keys, err
	}
	if stored.Decode(data, keyFileVersion, &keys) != nil || len(keys.Key) != wgtypes.KeyLen {
		return privateKeys{}, fmt.Errorf("can't read %s: %w", f, errDamaged)
	}
	return keys, nil
}

func (f KeyFile) write(keys privateKeys) error {
	keys.Version = keyFileVersion
	data, _ := json.Marshal(keys) // plain data always encodes
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	_, err := file.Ensure(string(f), data, 0o600)
	return err
}

func publicOf(private []byte) spec.Key {
	key, err := wgtypes.NewKey(private)
	if err != nil {
		return spec.Key{}
	}
	return spec.Key(key.PublicKey())
}

// Public returns the keys' public halves. Either is zero if there is none.
func (f KeyFile) Public() (key, next spec.Key, _ error) {
	keys, err := f.read()
	return publicOf(keys.Key), publicOf(keys.Next), err
}

// Ensure makes the host's key, unless it has one.
func (f KeyFile) Ensure() error { return f.fill(func(keys *privateKeys) *[]byte { return &keys.Key }) }

// EnsureNext makes the key that a rotation leads to, unless one is under way.
func (f KeyFile) EnsureNext() error {
	return f.fill(func(keys *privateKeys) *[]byte { return &keys.Next })
}

func (f KeyFile) fill(field func(*privateKeys) *[]byte) error {
	keys, err := f.read()
	if err != nil || len(*field(&keys)) > 0 {
		return err
	}
	private, err := wgtypes.GeneratePrivateKey()
	if err != nil {
		return err
	}
	*field(&keys) = private[:]
	return f.write(keys)
}

// Switch makes the next key the host's own, if it is the one named.
func (f KeyFile) Switch(to spec.Key) error {
	keys, err := f.read()
	if err != nil || to.IsZero() || publicOf(keys.Next) != to {
		return err
	}
	return f.write(privateKeys{Key: keys.Next})
}

// Remove deletes the keys, and their folder if that is then empty.
func (f KeyFile) Remove() error {
	defer file.RemoveEmptyDir(filepath.Dir(string(f)))
	return file.Remove(string(f))
}

// NewClientKey makes a pair for a client. The private half is in wg-quick's spelling.
func NewClientKey() (private string, public spec.Key, _ error) {
	key, err := wgtypes.GeneratePrivateKey()
	return key.String(), spec.Key(key.PublicKey()), err
}
