package spec_test

import (
	"testing"

	"lxd-hostnet/src/spec"
)

// requireSound accepts a refusal that has a fix, or a spec that round-trips.
func requireSound(t *testing.T, parsed spec.Spec, err error) {
	if err != nil {
		_ = refusal(t, err)
		return
	}
	requireRoundTrips(t, parsed)
}

func FuzzParse(f *testing.F) {
	for i, option := range spec.Options {
		f.Add(uint8(i), option.Default)
		for _, right := range rightValues[option.Name] {
			f.Add(uint8(i), right.typed)
		}
		for _, wrong := range wrongValues[option.Name] {
			f.Add(uint8(i), wrong.typed)
		}
	}
	f.Fuzz(func(t *testing.T, option uint8, text string) {
		parsed, err := spec.Parse(spec.Values{spec.Options[int(option)%len(spec.Options)].Name: text})
		requireSound(t, parsed, err)
	})
}

func FuzzReadFile(f *testing.F) {
	for _, text := range fileVariants(f) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := readFile(text)
		requireSound(t, parsed, err)
	})
}

func FuzzParseAssignmentLine(f *testing.F) {
	f.Add(spec.Default().Values().Assignments())
	f.Add(`expose="80 => web from any" firewall_allowlist=192.0.2.1 ::2`)
	f.Fuzz(func(t *testing.T, line string) {
		var parsed spec.Spec
		values, err := spec.ParseAssignmentLine(line)
		if err == nil {
			parsed, err = spec.Parse(values)
		}
		requireSound(t, parsed, err)
	})
}
