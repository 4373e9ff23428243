// Package charmfile reads a packed charm, and refuses what Juju refuses. It
// parses YAML 1.1, as Juju does, so an unquoted off or no is a boolean.
package charmfile

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v2"
)

// Charm is a valid charm archive.
type Charm struct {
	Name        string
	Subordinate bool
	Endpoints   map[string]Endpoint
	// ExtraBindings are names that only network-get takes.
	ExtraBindings []string
	// Tar holds the charm's files, with the modes that Juju would unpack.
	Tar []byte

	bases   []base
	options map[string]option
	actions map[string]Action
}

type base struct {
	Name string `yaml:"name"`
	// Channel is any so that an unquoted 24.04 stays a number, and fails.
	Channel       any      `yaml:"channel"`
	Architectures []string `yaml:"architectures"`
}

// Read reads and checks the archive at path.
func Read(path string) (*Charm, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the charm: %w", err)
	}
	charm, err := parse(content)
	if err != nil {
		return nil, fmt.Errorf("charm %s: %w", path, err)
	}
	return charm, nil
}

// Supports reports whether the manifest lists an Ubuntu release, such as
// "24.04", for an architecture.
func (c *Charm) Supports(release, arch string) bool {
	return slices.ContainsFunc(c.bases, func(b base) bool {
		return b.Name == "ubuntu" && b.Channel == release && slices.Contains(b.Architectures, arch)
	})
}

func parse(content []byte) (*Charm, error) {
	files, err := unzip(content)
	if err != nil {
		return nil, err
	}
	charm := &Charm{}
	for _, part := range []struct {
		name     string
		required bool
		parse    func([]byte) error
	}{
		{"metadata.yaml", true, charm.parseMetadata},
		{"manifest.yaml", true, charm.parseManifest},
		{"config.yaml", false, charm.parseConfig},
		{"actions.yaml", false, charm.parseActions},
	} {
		if file, found := files[part.name]; found {
			if err := part.parse(file.content); err != nil {
				return nil, fmt.Errorf("%s: %w", part.name, err)
			}
		} else if part.required {
			return nil, fmt.Errorf("%s is not at the top of the archive", part.name)
		}
	}
	if files["dispatch"].mode&0o100 == 0 {
		return nil, errors.New("dispatch is missing or not executable")
	}
	if charm.Tar, err = toTar(files); err != nil {
		return nil, err
	}
	return charm, nil
}

func (c *Charm) parseManifest(text []byte) error {
	var manifest struct {
		Bases []base `yaml:"bases"`
	}
	if err := yaml.Unmarshal(text, &manifest); err != nil {
		return err
	}
	if len(manifest.Bases) == 0 {
		return errors.New("no bases are listed")
	}
	for _, b := range manifest.Bases {
		if _, isText := b.Channel.(string); !isText {
			return fmt.Errorf("channel %v is not a string: quote it", b.Channel)
		}
	}
	c.bases = manifest.Bases
	return nil
}

type file struct {
	mode    fs.FileMode
	content []byte
}

// unzip keys files by their exact names, so a "./" prefix hides them.
func unzip(content []byte) (map[string]file, error) {
	archive, err := zip.NewReader(bytes.NewReader(content), int64(len(content)))
	if err != nil {
		return nil, err
	}
	files := map[string]file{}
	for _, member := range archive.File {
		if strings.HasPrefix(member.Name, "/") || slices.Contains(strings.Split(member.Name, "/"), "..") {
			return nil, fmt.Errorf("%s leads out of the charm's folder", member.Name)
		}
		reader, err := member.Open()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", member.Name, err)
		}
		content, err := io.ReadAll(reader)
		if err := errors.Join(err, reader.Close()); err != nil {
			return nil, fmt.Errorf("%s: %w", member.Name, err)
		}
		files[member.Name] = file{member.Mode(), content}
	}
	return files, nil
}

func toTar(files map[string]file) ([]byte, error) {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for name, f := range files {
		if f.mode.IsDir() {
			continue
		}
		if !f.mode.IsRegular() {
			return nil, fmt.Errorf("%s: the stand-in unpacks only regular files", name)
		}
		if strings.HasPrefix(name, "hooks/") {
			f.mode |= 0o100 // Juju repairs modes here and nowhere else.
		}
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: int64(f.mode.Perm()), Size: int64(len(f.content))}); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if _, err := archive.Write(f.content); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	err := archive.Close()
	return packed.Bytes(), err
}
