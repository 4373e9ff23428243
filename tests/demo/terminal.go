package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"lxd-hostnet/tests/lab"
)

const dialTimeout = 3 * time.Second

// prompt shows a command as a user would type it.
func prompt(where string, argv ...string) {
	fmt.Printf("   %s$ %s\n", where, strings.Join(argv, " "))
}

// show prints a command's output under its prompt.
func show(output string) {
	for line := range strings.Lines(output) {
		fmt.Println("     " + strings.TrimSuffix(line, "\n"))
	}
}

// typeIn shows a command, runs it on node and shows what it printed.
func typeIn(ctx context.Context, node *lab.Node, argv ...string) error {
	prompt(node.Name, argv...)
	output, err := node.Run(ctx, argv...)
	show(output)
	return err
}

func dial(ctx context.Context, from *lab.Node, address netip.AddrPort) (lab.Answer, error) {
	prompt(from.Name, "labnet", "dial", address.String())
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	answer, err := lab.Greeting(ctx, from, address.String())
	if err != nil {
		show(err.Error())
	} else {
		show(answer.Instance + " " + answer.Client.String())
	}
	return answer, err
}

func expectAnswer(ctx context.Context, from *lab.Node, address netip.AddrPort, want lab.Answer) error {
	got, err := dial(ctx, from, address)
	if err != nil {
		return fmt.Errorf("%s should reach %s: %w", from.Name, address, err)
	}
	if got != want {
		return fmt.Errorf("%s answered %v, and should answer %v", address, got, want)
	}
	return nil
}

// expectNoAnswer accepts only a handshake that failed: a broken lab or an interrupt proves nothing.
func expectNoAnswer(ctx context.Context, from *lab.Node, address netip.AddrPort) error {
	_, err := dial(ctx, from, address)
	if err == nil {
		return fmt.Errorf("%s reached %s, and should not", from.Name, address)
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return ctx.Err()
	}
	return err
}
