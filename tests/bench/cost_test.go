package bench

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/rig"
)

// stopwatch runs on the host, so that the lab's way in is no part of the cost.
const stopwatch = `
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print((time.perf_counter() - started) * 1e3, usage.ru_maxrss / 1024)
sys.exit(status != 0)
`

// cost is how long a command took, and the most memory that it or any one of its children held.
type cost struct{ milliseconds, mebibytes float64 }

func costOf(b *testing.B, host *rig.Machine, argv ...string) (c cost) {
	_, err := fmt.Sscan(host.Must(append([]string{"python3", "-Sc", stopwatch}, argv...)...), &c.milliseconds, &c.mebibytes)
	require.NoError(b, err)
	return c
}
