package lab

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"
)

// GreetingTimeout bounds a Greeting whose context has no deadline.
const GreetingTimeout = 5 * time.Second

// Dialer is a place to connect from: a *Node or a *Guest.
type Dialer interface {
	Dial(ctx context.Context, network, address string) (net.Conn, error)
}

// Answer is what a guest says to a new connection.
type Answer struct {
	// Instance is the name of the guest that answered.
	Instance string
	// Client is the source address that it saw.
	Client netip.Addr
}

// Greeting connects to address over TCP and reads who answers there.
func Greeting(ctx context.Context, from Dialer, address string) (Answer, error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, GreetingTimeout)
		defer cancel()
	}
	conn, err := from.Dial(ctx, "tcp", address)
	if err != nil {
		return Answer{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	line, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return Answer{}, fmt.Errorf("read the greeting of %s: %w", address, err)
	}
	instance, client, _ := strings.Cut(strings.TrimSpace(line), " ")
	addr, err := netip.ParseAddr(client)
	if err != nil {
		return Answer{}, fmt.Errorf("bad greeting %q from %s: %w", line, address, err)
	}
	return Answer{Instance: instance, Client: addr}, nil
}
