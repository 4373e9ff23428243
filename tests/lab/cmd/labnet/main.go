// Command labnet answers and makes the connections that lab tests observe.
//
//	labnet serve [--tcp PORTS] [--udp PORTS]
//	labnet dial [--timeout DURATION] ADDRESS:PORT
//
// The lab compiles this one file by itself, so it uses only the standard library.
package main

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"time"
)

var errUsage = errors.New("usage: labnet serve [--tcp PORTS] [--udp PORTS] | labnet dial [--timeout DURATION] ADDRESS:PORT")

func main() {
	err := errUsage
	if len(os.Args) > 1 {
		switch os.Args[1] {
		case "serve":
			err = serve(os.Args[2:])
		case "dial":
			err = dial(os.Args[2:])
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "labnet:", err)
		os.Exit(1)
	}
}

func dial(args []string) error {
	flags := flag.NewFlagSet("dial", flag.ExitOnError)
	timeout := flags.Duration("timeout", 3*time.Second, "how long to wait for the greeting")
	if flags.Parse(args) != nil || flags.NArg() != 1 {
		return errUsage
	}
	dialer := net.Dialer{Deadline: time.Now().Add(*timeout)}
	conn, err := dialer.Dial("tcp", flags.Arg(0))
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(dialer.Deadline); err != nil {
		return err
	}
	line, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return fmt.Errorf("read the greeting: %w", err)
	}
	fmt.Print(line)
	return nil
}

func serve(args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	tcp := flags.String("tcp", "", "TCP ports, split by commas")
	udp := flags.String("udp", "", "UDP ports, split by commas")
	if flags.Parse(args) != nil || flags.NArg() != 0 {
		return errUsage
	}
	if *tcp == "" && *udp == "" {
		*tcp, *udp = "22,80,443,17022,17070,37017", "5514,40000"
	}
	name, err := os.Hostname()
	if err != nil {
		return err
	}
	failed := make(chan error)
	for _, port := range strings.Fields(strings.ReplaceAll(*tcp, ",", " ")) {
		go func(port string) { failed <- serveTCP(name, port) }(port)
	}
	for _, port := range strings.Fields(strings.ReplaceAll(*udp, ",", " ")) {
		go func(port string) { failed <- serveUDP(name, port) }(port)
	}
	return <-failed
}

func serveTCP(name, port string) error {
	listener, err := net.Listen("tcp", ":"+port)
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			fmt.Fprintln(conn, name, plain(conn.RemoteAddr().(*net.TCPAddr).AddrPort()))
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func serveUDP(name, port string) error {
	socket, err := net.ListenPacket("udp", ":"+port)
	if err != nil {
		return err
	}
	conn := socket.(*net.UDPConn)
	// A reply must come from the address that was asked, or NAT won't know it.
	// Passing each request's packet info back does that, for both families.
	if err := receivePacketInfo(conn); err != nil {
		return err
	}
	data, info := make([]byte, 1), make([]byte, 128)
	for {
		_, infoLength, _, client, err := conn.ReadMsgUDPAddrPort(data, info)
		if err != nil {
			return err
		}
		reply := fmt.Sprintln(name, plain(client), port)
		_, _, _ = conn.WriteMsgUDPAddrPort([]byte(reply), info[:infoLength], client)
	}
}

func receivePacketInfo(conn *net.UDPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var optionErr error
	if err := raw.Control(func(fd uintptr) {
		optionErr = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_IPV6, syscall.IPV6_RECVPKTINFO, 1)
	}); err != nil {
		return err
	}
	return optionErr
}

func plain(client netip.AddrPort) netip.Addr {
	return client.Addr().Unmap().WithZone("")
}
