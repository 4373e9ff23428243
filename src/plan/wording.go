package plan

import (
	"fmt"

	"lxd-hostnet/src/plan/internal/phrase"
)

// Count spells a number of things.
func Count(n int, noun string) string { return phrase.Count(n, noun) }

// Brief lists the first few of many.
func Brief[T fmt.Stringer](items []T) string { return phrase.Brief(items) }

// AndMore says how many were left out, if any were.
func AndMore(others int) string { return phrase.AndMore(others) }
