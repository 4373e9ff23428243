package bench

import (
	"fmt"
	"math"
	"slices"
)

// comparison is two sides measured in turns, so that other load on the machine falls on both.
type comparison struct{ subject, baseline, ratios series }

// measure adds pairs of measurements. The sides take turns to go first.
func (c *comparison) measure(pairs int, subject, baseline func() float64) {
	for i := range pairs {
		var s, b float64
		if i%2 == 0 {
			s, b = subject(), baseline()
		} else {
			b, s = baseline(), subject()
		}
		c.add(s, b)
	}
}

func (c *comparison) add(subject, baseline float64) {
	c.subject, c.baseline, c.ratios = append(c.subject, subject), append(c.baseline, baseline), append(c.ratios, subject/baseline)
}

// interval is the 95% confidence interval of the median ratio, by rank.
func (c *comparison) interval() (low, high float64) {
	sorted := slices.Sorted(slices.Values(c.ratios))
	n := len(sorted)
	rank := max(0, int(float64(n)/2-0.98*math.Sqrt(float64(n)))-1)
	return sorted[rank], sorted[n-1-rank]
}

// String gives medians and quartiles, and the interval.
func (c *comparison) String() string {
	low, high := c.interval()
	return fmt.Sprintf("%s against %s; ratio %s, 95%% interval %.3f to %.3f, in %d pairs",
		c.subject.quartiles(0), c.baseline.quartiles(0), c.ratios.quartiles(3), low, high, len(c.ratios))
}

func (s series) quartiles(decimals int) string {
	sorted := slices.Sorted(slices.Values(s))
	return fmt.Sprintf("%.*f (%.*f to %.*f)", decimals, s.median(), decimals, sorted[len(s)/4], decimals, sorted[len(s)*3/4])
}
