// Command faulty is hostnet with one fault, for tests of what a failure leaves behind.
//
// FAULT=KIND:N strikes before step N, counted from 1 and not counting undo steps:
// "fail" makes the step fail, "kill" ends the process with SIGKILL, and "hang"
// prints "hanging" and waits. KIND-after strikes once step N has run.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"lxd-hostnet/src/cli"
	"lxd-hostnet/src/engine"
	"lxd-hostnet/src/plan"
)

type faultyHost struct {
	engine.Host
	kind  string
	after bool
	left  int
}

func (h *faultyHost) Run(ctx context.Context, step plan.Step) error {
	if h.left--; h.left != 0 {
		return h.Host.Run(ctx, step)
	}
	if h.after {
		if err := h.Host.Run(ctx, step); err != nil {
			return err
		}
	}
	switch h.kind {
	case "kill":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case "hang":
		fmt.Println("hanging")
	default:
		return errors.New("injected fault")
	}
	time.Sleep(5 * time.Minute)
	return errors.New("nothing ended the process")
}

func main() {
	kind, number, _ := strings.Cut(os.Getenv("FAULT"), ":")
	e := engine.New()
	host := &faultyHost{Host: e.Host}
	host.kind, host.after = strings.CutSuffix(kind, "-after")
	host.left, _ = strconv.Atoi(number)
	e.Host = host
	os.Exit(cli.Main(e, os.Args[1:]))
}
