// Package events listens to the kernel's netlink groups.
package events

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Watch calls changed for each message of one of these kinds, or of any if there are none, until ctx ends.
func Watch(ctx context.Context, protocol int, groups []uint, kinds []uint16, changed func()) error {
	socket, err := nl.Subscribe(protocol, groups...)
	if err != nil {
		return err
	}
	closeOnce := sync.OnceFunc(socket.Close)
	defer closeOnce()
	defer context.AfterFunc(ctx, closeOnce)()
	for {
		messages, _, err := socket.Receive()
		// A large change overflows the socket, which is news of a change all the same.
		matters := errors.Is(err, unix.ENOBUFS)
		if err != nil && !matters {
			return err
		}
		for _, message := range messages {
			matters = matters || len(kinds) == 0 || slices.Contains(kinds, message.Header.Type)
		}
		if matters {
			changed()
		}
	}
}
