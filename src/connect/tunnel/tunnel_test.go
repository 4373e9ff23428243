package tunnel

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// process is a command on this machine, in place of one in an instance.
type process struct {
	io.Reader
	io.WriteCloser
	kill func()
}

func (p process) CloseWrite() error { return p.WriteCloser.Close() }
func (p process) Close() error      { p.kill(); return nil }

// local returns a tunnel whose helper runs here, and a way to kill that.
func local(t *testing.T) (*Tunnel, func()) {
	if _, err := exec.LookPath("python3"); err != nil && os.Getenv("CI") == "" {
		t.Skip("needs python3")
	}
	kill := func() {}
	return New(func(_ context.Context, argv ...string) (Conn, error) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		kill = cancel
		command := exec.CommandContext(ctx, argv[0], argv[1:]...)
		command.Stderr = os.Stderr
		stdin, inErr := command.StdinPipe()
		stdout, outErr := command.StdoutPipe()
		t.Cleanup(func() { _ = command.Wait() })
		return process{stdout, stdin, cancel}, errors.Join(inErr, outErr, command.Start())
	}), func() { kill() }
}

// pair returns both ends of a connection through the tunnel.
func pair(t *testing.T, tunnel *Tunnel) (Conn, *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	near, err := tunnel.Dial(t.Context(), netip.MustParseAddrPort(listener.Addr().String()))
	require.NoError(t, err)
	far, err := listener.AcceptTCP()
	require.NoError(t, err)
	require.NoError(t, far.SetDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { _ = near.Close(); _ = far.Close() })
	return near, far
}

func TestAStalledConnectionHoldsUpNoOther(t *testing.T) {
	tunnel, _ := local(t)
	const size = 32 << 20
	stalledNear, stalledFar := pair(t, tunnel)
	for _, end := range []Conn{stalledNear, stalledFar} {
		go func() { _, _ = end.Write(make([]byte, size)); _ = end.CloseWrite() }()
	}
	near, far := pair(t, tunnel)
	go func() { _, _ = io.Copy(far, far); _ = far.Close() }()
	go func() { _, _ = near.Write(make([]byte, size)); _ = near.CloseWrite() }()
	for _, end := range []Conn{near, stalledNear, stalledFar} {
		count, err := io.Copy(io.Discard, end)
		require.NoError(t, err)
		require.EqualValues(t, size, count)
	}
}

func TestACutConnectionNeverLooksComplete(t *testing.T) {
	tunnel, kill := local(t)
	broken := func(ends ...Conn) {
		t.Helper()
		for _, end := range ends {
			_, err := io.ReadAll(end)
			require.Error(t, err)
		}
	}
	near, far := pair(t, tunnel)
	require.NoError(t, errors.Join(far.SetLinger(0), far.Close()))
	broken(near)

	near, far = pair(t, tunnel)
	require.NoError(t, near.Close())
	broken(far)

	near, far = pair(t, tunnel)
	kill()
	broken(near, far)
	pair(t, tunnel) // on a new helper
}

func TestAHelperCannotMakeUsHoardData(t *testing.T) {
	frame := func(k kind, size uint32) string {
		return string(binary.BigEndian.AppendUint32([]byte{byte(k), 0, 0, 0, 1}, size))
	}
	for name, frames := range map[string]string{
		"a huge frame":      frame(data, 1<<31),
		"beyond the window": strings.Repeat(frame(data, chunk)+strings.Repeat("x", chunk), window/chunk+1),
		"unearned credit":   frame(credit, 1),
		"an unknown kind":   frame(99, 0),
	} {
		s := &session{streams: map[uint32]*stream{}}
		s.streams[1] = newStream(s, 1)
		require.ErrorIs(t, s.receive(strings.NewReader(frames)), errProtocol, name)
	}
}
