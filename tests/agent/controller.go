package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// ErrNoController means that a host could not reach the controller.
var ErrNoController = errors.New("the controller is unreachable")

// controller is an echo server. The model's state stays in this process, but
// an agent may use it only while its packets get there and back.
type controller struct {
	host    Host
	address string
	stops   atomic.Int64

	mu sync.Mutex
	// shutDown is nil while the controller is stopped.
	shutDown func()
}

func startController(ctx context.Context, host Host, address string) (*controller, error) {
	if address == "" {
		ip, err := firstIPv4(ctx, host)
		if err != nil {
			return nil, fmt.Errorf("choose the controller's address, or set ControllerAddress: %w", err)
		}
		address = net.JoinHostPort(ip, "0")
	}
	listener, err := host.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("start the controller: %w", err)
	}
	return &controller{host: host, address: listener.Addr().String(), shutDown: serveEcho(listener)}, nil
}

func (c *controller) restart() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shutDown != nil {
		return nil
	}
	listener, err := c.host.Listen("tcp", c.address)
	if err != nil {
		return fmt.Errorf("restart the controller: %w", err)
	}
	c.shutDown = serveEcho(listener)
	return nil
}

func (c *controller) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shutDown != nil {
		c.stops.Add(1)
		c.shutDown()
		c.shutDown = nil
	}
}

func (c *controller) stopped() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.shutDown == nil
}

// serveEcho returns a function that closes the listener and every connection.
func serveEcho(listener net.Listener) func() {
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() {
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			})
		}
	})
	return func() {
		cancel()
		_ = listener.Close()
		serving.Wait()
	}
}

// link is an agent's connection to the controller for one hook. A short outage
// only delays it; once it has failed, it stays failed.
type link struct {
	conn    net.Conn
	timeout time.Duration
	failure error
	// wasCut reports whether the controller was stopped since the link opened.
	wasCut func() bool
}

// connect keeps trying for the timeout, as the host may still be booting.
func (c *controller) connect(ctx context.Context, from Host, timeout time.Duration) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stops := c.stops.Load()
	for {
		conn, err := from.Dial(ctx, "tcp", c.address)
		if err == nil {
			l := &link{conn: conn, timeout: timeout, wasCut: func() bool { return c.stops.Load() != stops }}
			if err = l.ping(); err == nil {
				return l, nil
			}
			l.close()
		}
		if ctx.Err() != nil || c.stopped() {
			return nil, fmt.Errorf("%w: %w", ErrNoController, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (l *link) ping() error {
	if l.failure != nil {
		return l.failure
	}
	token := []byte{'\n'}
	err := l.conn.SetDeadline(time.Now().Add(l.timeout))
	if err == nil {
		_, err = l.conn.Write(token)
	}
	if err == nil {
		_, err = io.ReadFull(l.conn, token)
	}
	if err != nil {
		l.failure = fmt.Errorf("%w: %w", ErrNoController, err)
	}
	return l.failure
}

// source is the host's address as the agent uses it.
func (l *link) source() netip.Addr {
	address, _ := netip.ParseAddrPort(l.conn.LocalAddr().String())
	return address.Addr()
}

func (l *link) close() { _ = l.conn.Close() }
