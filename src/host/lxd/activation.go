package lxd

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"

	client "github.com/canonical/lxd/client"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/program"
)

const (
	snapSocket   = "/var/snap/lxd/common/lxd/unix.socket"
	debianSocket = "/var/lib/lxd/unix.socket"
)

// activatedUnits gives the service that systemd starts, with all its instances, when anyone connects to a socket.
var activatedUnits = map[string]string{snapSocket: "snap.lxd.daemon.service", debianSocket: "lxd.service"}

// ending is the run of that service which has said that it is shutting down.
// A connection in its last moments would wait in systemd's socket, and start the next.
var ending atomic.Pointer[string]

// dialUnlessStopped may start an LXD that has not run since the boot, as any client does. It leaves alone one that has been stopped.
func dialUnlessStopped(ctx context.Context, socket string) (client.InstanceServer, error) {
	unit, activated := activatedUnits[socket]
	run, _ := os.Readlink("/run/systemd/units/invocation:" + unit) // it exists while the unit runs
	if last := ending.Load(); last != nil && *last == run || activated && run == "" && wasStopped(ctx, unit) {
		return nil, facts.ErrLXDStopped
	}
	server, err := client.ConnectLXDUnixWithContext(ctx, socket, &client.ConnectionArgs{UserAgent: "hostnet"})
	if err != nil || run == "" {
		return server, err
	}
	// This is what `lxd waitready` asks. Only the text tells a shutdown from a start.
	if _, _, err := server.RawQuery(http.MethodGet, "/internal/ready", nil, ""); strings.Contains(fmt.Sprint(err), "shutting down") {
		ending.Store(&run)
		hangUp(server)
		return nil, facts.ErrLXDStopped
	}
	return server, nil
}

func wasStopped(ctx context.Context, unit string) bool {
	shown, err := program.Run(ctx, nil, "systemctl", "show", "--property=ActiveState,InactiveEnterTimestampMonotonic", unit)
	return err == nil && strings.Contains(shown, "ActiveState=inactive\n") && !strings.Contains(shown, "Monotonic=0\n")
}
