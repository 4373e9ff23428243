package bench

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"lxd-hostnet/tests/lab"
	"lxd-hostnet/tests/rig"
)

// BenchmarkViaLXD compares the two ways into an instance: one python3 helper for all connections, and one nc for each.
func BenchmarkViaLXD(b *testing.B) {
	host, client := rig.NewHost(b), rig.NewRemote(b)
	helped, plain := host.Start("helped"), host.Start("plain")
	_, err := plain.Shell(b.Context(), "rm /usr/bin/python3")
	require.NoError(b, err)
	client.AddLXCRemote("root", host)
	client.Must("hostnet", "connect", "cloud", "--via", "lxd")

	greetings := func(count int) func(context.Context, string) error {
		return func(ctx context.Context, address string) error {
			var all errgroup.Group
			for range count {
				all.Go(func() error { _, err := lab.Greeting(ctx, client, address); return err })
			}
			return all.Wait()
		}
	}
	echo := func(ctx context.Context, address string) error {
		const size = 50_000_000
		conn, err := client.Dial(ctx, "tcp", address)
		if err != nil {
			return err
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(rig.Patience))
		go func() { _, _ = conn.Write(make([]byte, size)) }()
		_, err = io.CopyN(io.Discard, conn, size)
		return err
	}
	for _, work := range []struct {
		name string
		run  func(context.Context, string) error
	}{{"one connection", greetings(1)}, {"20 connections at once", greetings(20)}, {"50 MB there and back", echo}} {
		micros := func(guest *lab.Guest) func() float64 {
			return func() float64 {
				ctx, cancel := context.WithTimeout(b.Context(), rig.Patience)
				defer cancel()
				start := time.Now()
				require.NoError(b, work.run(ctx, rig.At(guest.IPv4, 80)))
				return float64(time.Since(start).Microseconds())
			}
		}
		var c comparison
		c.measure(*runs, micros(helped), micros(plain))
		fmt.Printf("%s %s, microseconds, python3 against nc: %s\n", b.Name(), work.name, &c)
	}
}
