// Package bench measures hostnet in the lab. `make bench` runs each benchmark once, and each
// repeats its own runs, since one run takes seconds and their spread matters.
package bench

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"lxd-hostnet/tests/rig"
)

var runs = flag.Int("runs", 10, "how often to repeat each measurement")

func TestMain(m *testing.M) { rig.Main(m) }

// series is one figure from each run.
type series []float64

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s series) sum() (total float64) {
	for _, figure := range s {
		total += figure
	}
	return total
}

// String is the median and the range.
func (s series) String() string {
	return fmt.Sprintf("%.0f (%.0f to %.0f)", s.median(), slices.Min(s), slices.Max(s))
}
