// Package labtest ties labs to Go tests.
package labtest

import (
	"os"
	"testing"

	"lxd-hostnet/tests/lab"
)

// Require skips the test on a machine that can't run a lab. With CI=true it
// fails the test instead.
func Require(t testing.TB) {
	t.Helper()
	err := lab.Available()
	if err == nil {
		return
	}
	if os.Getenv("CI") == "true" {
		t.Fatal(err)
	}
	t.Skip(err)
}
