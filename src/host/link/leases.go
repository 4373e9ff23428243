package link

import (
	"context"
	"errors"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// WatchLeases calls changed when a container gains a global IPv4 address, until ctx ends. The
// bridge hears of a lease when it is offered, which is too early: the container has yet to take it.
func WatchLeases(ctx context.Context, changed func()) error {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV4_IFADDR)
	if err != nil {
		return err
	}
	closeOnce := sync.OnceFunc(socket.Close)
	defer closeOnce()
	defer context.AfterFunc(ctx, closeOnce)()
	// This adds the events of every namespace that one of the host's links leads to.
	if err := unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_LISTEN_ALL_NSID, 1); err != nil {
		return err
	}
	for {
		messages, _, err := socket.Receive()
		if errors.Is(err, unix.ENOBUFS) {
			changed()
		} else if err != nil {
			return err
		}
		for _, message := range messages {
			if message.Header.Type == unix.RTM_NEWADDR && nl.DeserializeIfAddrmsg(message.Data).Scope == unix.RT_SCOPE_UNIVERSE {
				changed()
			}
		}
	}
}
