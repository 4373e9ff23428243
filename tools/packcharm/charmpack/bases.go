package charmpack

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"gopkg.in/yaml.v3"
)

// bases maps each Ubuntu release to its architectures.
type bases map[string][]string

var platformPattern = regexp.MustCompile(`^ubuntu@(\d+\.\d+):(\w+)$`)

// readBases reads charmcraft.yaml's platforms, keeping the wanted
// architectures, or all if none is named.
func readBases(root string, wanted []string) (bases, error) {
	text, err := os.ReadFile(filepath.Join(root, "charmcraft.yaml"))
	if err != nil {
		return nil, fmt.Errorf("read the platforms: %w", err)
	}
	var project struct {
		Platforms map[string]yaml.Node `yaml:"platforms"`
	}
	if err := yaml.Unmarshal(text, &project); err != nil {
		return nil, fmt.Errorf("parse charmcraft.yaml: %w", err)
	}
	found := bases{}
	for _, platform := range slices.Sorted(maps.Keys(project.Platforms)) {
		match := platformPattern.FindStringSubmatch(platform)
		if match == nil {
			return nil, fmt.Errorf("platform %q in charmcraft.yaml: write it like ubuntu@24.04:amd64", platform)
		}
		if release, arch := match[1], match[2]; len(wanted) == 0 || slices.Contains(wanted, arch) {
			found[release] = append(found[release], arch)
		}
	}
	for _, arch := range wanted {
		if !slices.Contains(found.architectures(), arch) {
			return nil, fmt.Errorf("architecture %q: choose one from the platforms in charmcraft.yaml", arch)
		}
	}
	return found, nil
}

func (b bases) architectures() []string {
	all := slices.Concat(slices.Collect(maps.Values(b))...)
	slices.Sort(all)
	return slices.Compact(all)
}

// manifest renders manifest.yaml, from which Juju learns where the charm runs.
func (b bases) manifest() ([]byte, error) {
	type base struct {
		Name          string   `yaml:"name"`
		Channel       string   `yaml:"channel"`
		Architectures []string `yaml:"architectures,flow"`
	}
	var listed []base
	for _, release := range slices.Sorted(maps.Keys(b)) {
		listed = append(listed, base{"ubuntu", release, b[release]})
	}
	text, err := yaml.Marshal(map[string][]base{"bases": listed})
	if err != nil {
		return nil, fmt.Errorf("render manifest.yaml: %w", err)
	}
	return text, nil
}
