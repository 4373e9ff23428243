package rig

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	// longestPing bounds a pinger that nobody stops.
	longestPing = 30 * time.Minute
	// lateReply is how long a missing reply is waited for. The kernel holds a packet for ARP up to three seconds.
	lateReply = 4 * time.Second
)

// Pings is how a pinger fared.
type Pings struct {
	Sent, Lost int
	Slowest    time.Duration
}

// Ping sends echo requests at a steady rate, whether or not they are answered, until the returned function is called.
func Ping(t testing.TB, from *Machine, to netip.Addr, perSecond int) func() Pings {
	t.Helper()
	network, request, reply := "ip4:1", icmp.Type(ipv4.ICMPTypeEcho), icmp.Type(ipv4.ICMPTypeEchoReply)
	if to.Is6() {
		network, request, reply = "ip6:58", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	var socket *net.IPConn
	require.NoError(t, from.InNetwork(func() (err error) {
		socket, err = net.DialIP(network, nil, &net.IPAddr{IP: to.AsSlice()})
		return err
	}))
	require.NoError(t, socket.SetReadBuffer(4<<20))

	var (
		mutex   sync.Mutex
		waiting = map[uint64]bool{} // by the time of sending, which is also the payload
		result  Pings
	)
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, _, err := socket.ReadFrom(buffer)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			message, err := icmp.ParseMessage(reply.Protocol(), buffer[:n])
			if err != nil || message.Type != reply || len(message.Body.(*icmp.Echo).Data) != 8 {
				continue
			}
			sentAt := binary.BigEndian.Uint64(message.Body.(*icmp.Echo).Data)
			mutex.Lock()
			if waiting[sentAt] {
				delete(waiting, sentAt)
				result.Slowest = max(result.Slowest, time.Since(time.Unix(0, int64(sentAt))))
			}
			mutex.Unlock()
		}
	}()

	ctx, cancel := context.WithTimeout(t.Context(), longestPing)
	var sending sync.WaitGroup
	sending.Go(func() {
		for next := time.Now(); ctx.Err() == nil; time.Sleep(time.Until(next)) {
			next = next.Add(time.Second / time.Duration(perSecond))
			mutex.Lock()
			sentAt := uint64(time.Now().UnixNano())
			waiting[sentAt] = true
			result.Sent++
			echo := &icmp.Echo{ID: 1, Seq: result.Sent & 0xffff, Data: binary.BigEndian.AppendUint64(nil, sentAt)}
			mutex.Unlock()
			data, _ := (&icmp.Message{Type: request, Body: echo}).Marshal(nil)
			_, _ = socket.Write(data) // one that can't be sent counts as lost
		}
	})
	t.Cleanup(func() { cancel(); _ = socket.Close() })

	return func() Pings {
		require.NoError(t, ctx.Err(), "the pinger stopped early")
		cancel()
		sending.Wait()
		defer socket.Close()
		for deadline := time.Now().Add(lateReply); ; time.Sleep(10 * time.Millisecond) {
			mutex.Lock()
			result.Lost = len(waiting)
			now := result
			mutex.Unlock()
			if now.Lost == 0 || time.Now().After(deadline) {
				return now
			}
		}
	}
}
