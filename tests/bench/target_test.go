package bench

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// target is what the median ratio of a comparison must be.
type target struct {
	words string
	met   func(*comparison) bool
}

func atLeast(bound float64) target {
	return target{fmt.Sprint("at least ", bound), func(c *comparison) bool { return c.ratios.median() >= bound }}
}

func atMost(bound float64) target {
	return target{fmt.Sprint("at most ", bound), func(c *comparison) bool { return c.ratios.median() <= bound }}
}

// moreByAtMost bounds the difference of the medians, not their ratio.
func moreByAtMost(bound float64) target {
	return target{fmt.Sprintf("at most %v more", bound), func(c *comparison) bool { return c.subject.median()-c.baseline.median() <= bound }}
}

var (
	less = target{"under 1", func(c *comparison) bool { return c.ratios.median() < 1 }}
	none = target{"none", func(*comparison) bool { return true }}
)

// table is a benchmark's rows of docs/performance.md.
type table struct{ rows, misses []string }

// newTable must precede the machines, so that it reports after they have gone: they log their journals on a failure.
func newTable(b *testing.B) *table {
	t := &table{}
	b.Cleanup(func() {
		load, err := os.ReadFile("/proc/loadavg")
		require.NoError(b, err)
		fmt.Printf("%s, at a load average of %s:\n%s", b.Name(), strings.Fields(string(load))[0], strings.Join(t.rows, ""))
		for _, miss := range t.misses {
			b.Error(miss)
		}
	})
	return t
}

// add gives a comparison its row. The benchmark fails if the target is missed.
func (t *table) add(c *comparison, work, beside string, decimals int, want target) {
	verdict := want.words
	if !want.met(c) {
		verdict += ": **missed**"
		t.misses = append(t.misses, fmt.Sprintf("%s: the ratio to %q is %.3f, and must be %s", work, beside, c.ratios.median(), want.words))
	}
	low, high := c.interval()
	t.rows = append(t.rows, fmt.Sprintf("| %s | %s | %s | %s | %.3f (%.3f to %.3f) | %d | %s |\n",
		work, c.subject.quartiles(decimals), beside, c.baseline.quartiles(decimals), c.ratios.median(), low, high, len(c.ratios), verdict))
}
