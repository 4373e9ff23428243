// Command demo makes a controller in a container reachable from outside its
// host, in a lab of its own, and checks each step with packets.
//
// Run it with make demo, which builds the binary and the charm first.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"lxd-hostnet/tests/lab"
)

const (
	labName     = "demo"
	hostnetPath = "bin/hostnet"
	charmPath   = "dist/demo/lxd-hostnet.charm"
	patience    = 10 * time.Minute
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
	fmt.Println("\nEvery check passed, and the lab is gone.")
}

func run() (err error) {
	// The lab outlives this process, so these signals must lead to Down, however often they come.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = errors.Join(context.Cause(ctx), err)
		}
	}()

	if _, err := os.Stat(charmPath); err != nil {
		return fmt.Errorf("find the charm, which make demo builds: %w", err)
	}
	fmt.Println("\nStarting a lab with real LXD, apart from this machine's network.")
	l, err := lab.Up(ctx, lab.Options{Name: labName, Hosts: 1, Hostnet: hostnetPath, Progress: os.Stdout})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Down()) }()
	return tell(ctx, l)
}
