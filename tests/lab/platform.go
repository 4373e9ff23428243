package lab

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
)

// Debian is a release of Debian, by its number.
type Debian string

// The releases that nodes can run.
const (
	Debian12 Debian = "12"
	Debian13 Debian = "13"
)

var suites = map[Debian]string{Debian12: "bookworm", Debian13: "trixie"}

// lxdDir is where nodes have the files of Platform.LXD.
const lxdDir = "usr/local/lib/lxd"

// Platform is the software that nodes run. An empty field takes LAB_DEBIAN or
// LAB_LXD from the environment, which so chooses for every test at once.
type Platform struct {
	// Debian is 12 unless chosen.
	Debian Debian
	// LXD is a folder with an lxd and an lxc to run instead of Debian's.
	// Its other files stay beside them, for binaries that find libraries there.
	LXD string
}

// resolve fills in the defaults, and checks the result.
func (p Platform) resolve() (Platform, error) {
	p.Debian = cmp.Or(p.Debian, Debian(os.Getenv("LAB_DEBIAN")), Debian12)
	p.LXD = cmp.Or(p.LXD, os.Getenv("LAB_LXD"))
	if suites[p.Debian] == "" {
		return p, fmt.Errorf("bad Debian release %q: use %s or %s", p.Debian, Debian12, Debian13)
	}
	if p.LXD == "" {
		return p, nil
	}
	for _, program := range []string{"lxd", "lxc"} {
		if info, err := os.Stat(filepath.Join(p.LXD, program)); err != nil || info.IsDir() || info.Mode()&0o111 == 0 {
			return p, fmt.Errorf("bad LXD folder %q: %s is no program; name the folder that holds lxd and lxc", p.LXD, filepath.Join(p.LXD, program))
		}
	}
	return p, nil
}

// addLXD puts the programs of a folder in place of Debian's.
func (t tree) addLXD(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() {
			t[filepath.Join(lxdDir, entry.Name())] = file{source: filepath.Join(dir, entry.Name()), mode: 0o755}
		}
	}
	t["usr/bin/lxd"] = file{target: "/" + lxdDir + "/lxd"}
	t["usr/bin/lxc"] = file{target: "/" + lxdDir + "/lxc"}
	return err
}

func (l *Lab) runsDebiansLXD() bool {
	_, err := os.Stat(l.path("shared", lxdDir))
	return err != nil
}
