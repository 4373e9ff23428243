// Package property makes property tests repeat.
package property

import (
	"flag"
	"testing"
)

// Main runs a package's tests with a fixed seed. A -rapid.seed on the command line still wins.
func Main(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}
