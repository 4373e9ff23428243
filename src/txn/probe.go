package txn

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"

	"lxd-hostnet/src/plan"
)

// attemptPatience is how long one probe waits for its answer before it asks again.
const attemptPatience = 500 * time.Millisecond

// Probe asks each target until it answers or ctx ends, and returns those that answered and those that did not.
// It dials directly: a proxy from Juju's environment would prove nothing about this link.
func Probe(ctx context.Context, probes []plan.Probe) (passed, failed []plan.Probe) {
	answered := make([]bool, len(probes))
	var asking sync.WaitGroup
	for i, probe := range probes {
		asking.Go(func() {
			for ctx.Err() == nil && !answered[i] {
				attempt, cancel := context.WithTimeout(ctx, attemptPatience)
				if answered[i] = ask(attempt, probe) == nil; !answered[i] {
					<-attempt.Done()
				}
				cancel()
			}
		})
	}
	asking.Wait()
	for i, probe := range probes {
		if answered[i] {
			passed = append(passed, probe)
		} else {
			failed = append(failed, probe)
		}
	}
	return passed, failed
}

func ask(ctx context.Context, probe plan.Probe) error {
	switch probe.Kind {
	case plan.PingProbe, plan.HostProbe:
		return ping(ctx, new(net.Dialer), probe.Target.Addr())
	case plan.DNSProbe:
		return query(ctx, probe.Target)
	default:
		// A far service may need longer than a gateway.
		conn, err := (&net.Dialer{Timeout: 4 * attemptPatience}).Dial("tcp", probe.Target.String())
		if err == nil {
			_ = conn.Close()
		}
		return err
	}
}

// exchange sends one datagram, and reads until isAnswer accepts one.
func exchange(ctx context.Context, dialer *net.Dialer, network, address string, question []byte, isAnswer func([]byte) bool) error {
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	deadline, _ := ctx.Deadline()
	_, err = conn.Write(question)
	err = errors.Join(err, conn.SetDeadline(deadline))
	for buffer := make([]byte, 1500); err == nil; {
		var n int
		if n, _, err = conn.(net.PacketConn).ReadFrom(buffer); err == nil && isAnswer(buffer[:n]) {
			return nil
		}
	}
	return err
}

// PingFrom pings once from one of the host's addresses and, unless link is empty, out of that link whatever the rules say.
func PingFrom(ctx context.Context, source netip.Addr, link string, target netip.Addr) error {
	return ping(ctx, &net.Dialer{LocalAddr: &net.IPAddr{IP: source.AsSlice()}, Control: func(_, _ string, conn syscall.RawConn) error {
		if link == "" {
			return nil
		}
		out, err := net.InterfaceByName(link)
		if err != nil {
			return err
		}
		// Unlike binding to the link, this leaves the answer free to come back by another.
		index := binary.NativeEndian.Uint32(binary.BigEndian.AppendUint32(nil, uint32(out.Index)))
		controlErr := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_UNICAST_IF, int(index)) })
		return errors.Join(controlErr, err)
	}}, target)
}

func ping(ctx context.Context, dialer *net.Dialer, addr netip.Addr) error {
	network, request, reply := "ip4:1", icmp.Type(ipv4.ICMPTypeEcho), icmp.Type(ipv4.ICMPTypeEchoReply)
	if addr.Is6() {
		network, request, reply = "ip6:58", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	id := rand.IntN(1 << 16) // a late answer to an earlier ping must not count
	question, err := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: id, Data: []byte("hostnet")}}).Marshal(nil)
	if err != nil {
		return err
	}
	return exchange(ctx, dialer, network, withZoneIndex(addr).String(), question, func(data []byte) bool {
		message, err := icmp.ParseMessage(reply.Protocol(), data)
		if err != nil || message.Type != reply {
			return false
		}
		echo, isEcho := message.Body.(*icmp.Echo)
		return isEcho && echo.ID == id
	})
}

// query takes any response, even a refusal: the question is whether the server can be reached.
func query(ctx context.Context, server netip.AddrPort) error {
	question, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: uint16(os.Getpid())},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName("."), Type: dnsmessage.TypeSOA, Class: dnsmessage.ClassINET}},
	}).Pack()
	if err != nil {
		return err
	}
	return exchange(ctx, new(net.Dialer), "udp", netip.AddrPortFrom(withZoneIndex(server.Addr()), server.Port()).String(), question, func([]byte) bool { return true })
}

// withZoneIndex looks a link up now. Go caches names for a minute, and a bridge made again has a new index.
func withZoneIndex(addr netip.Addr) netip.Addr {
	if link, err := net.InterfaceByName(addr.Zone()); err == nil {
		return addr.WithZone(strconv.Itoa(link.Index))
	}
	return addr
}
