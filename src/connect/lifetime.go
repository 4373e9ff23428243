package connect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"lxd-hostnet/src/host/service"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
)

// followerBinary is a copy of its own, so that the host half can be removed or upgraded apart from it.
const followerBinary service.Binary = "/usr/local/lib/hostnet-connect/hostnet"

func (c Connection) unit() service.Unit {
	return service.Unit{Name: "hostnet-connect-" + c.ID + ".service", Transient: !c.Persistent, Text: fmt.Sprintf(`[Unit]
Description=Reach Juju controllers through their LXD host
After=network.target nftables.service ufw.service
StartLimitIntervalSec=0

[Service]
ExecStart=%s follow %s
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
`, followerBinary, c.path())}
}

// start puts a new connection in force. It fails, and leaves nothing, if the remote does not answer.
func (c *Connection) start(ctx context.Context, observe Observer) error {
	skipped, err := c.refresh(ctx)
	if err != nil {
		return err
	}
	if err := c.replaceEarlier(ctx); err != nil {
		return err
	}
	if err := errors.Join(c.load(ctx), c.save()); err != nil {
		return errors.Join(err, c.close(context.WithoutCancel(ctx)))
	}
	observe(*c, errors.Join(skipped...))
	return nil
}

// replaceEarlier takes over from the same connection made before. Its rules stay, so no traffic is lost.
func (c *Connection) replaceEarlier(ctx context.Context) error {
	connections, err := List()
	for _, other := range connections {
		for _, id := range other.Tables {
			if !slices.Contains(c.Tables, id) {
				c.Tables = append(c.Tables, id) // whichever connection ends last removes it
			}
		}
		if other.ID == c.ID {
			c.Persistent = c.Persistent || other.Persistent
			err = errors.Join(err, service.Remove(ctx, other.unit()), other.forget())
		} else if other.Holder != 0 && errors.Is(syscall.Kill(other.Holder, 0), syscall.ESRCH) {
			err = errors.Join(err, other.close(ctx)) // its holder was killed before it could clean up
		}
	}
	return err
}

// Open puts a connection in force until Close or, unless it is Persistent, the next boot.
func Open(ctx context.Context, c Connection, observe Observer) error {
	if !service.Available() && (c.Persistent || c.Remote != nil) {
		return &spec.Error{
			Cause: "following a remote in the background, or across reboots, takes systemd",
			Fix:   "hold the connection for a command instead, as in `hostnet connect REMOTE -- bash`",
		}
	}
	if err := c.start(ctx, observe); err != nil || !service.Available() {
		return err
	}
	_, err := followerBinary.Install()
	if err == nil {
		_, err = service.Write(ctx, c.unit())
	}
	if err == nil {
		err = c.unit().Start(ctx, false)
	}
	if err != nil {
		return errors.Join(err, c.close(context.WithoutCancel(ctx)))
	}
	return nil
}

// Hold keeps a connection in force while work runs.
func Hold(ctx context.Context, c Connection, observe Observer, work func() error) error {
	c.ID, c.Holder = idFor("held by "+strconv.Itoa(os.Getpid())), os.Getpid()
	if err := c.start(ctx, observe); err != nil {
		return err
	}
	// An interrupt is for the work to act on, and it may need the connection to wind down.
	ctx = context.WithoutCancel(ctx)
	following, stop := context.WithCancel(ctx)
	var follower sync.WaitGroup
	follower.Go(func() { c.follow(following, observe) })
	err := work()
	stop()
	follower.Wait()
	return errors.Join(err, c.close(ctx))
}

func (c Connection) close(ctx context.Context) error {
	if err := service.Remove(ctx, c.unit()); err != nil {
		return err
	}
	if latest, err := load(c.path()); err == nil {
		c = latest // its follower may have created a table since
	}
	if err := errors.Join(unload(ctx, rules.Client(c.ID), c.Tables), c.forget()); err != nil {
		return err
	}
	remaining, err := List()
	if err != nil || slices.ContainsFunc(remaining, func(other Connection) bool { return other.unit().Installed() }) {
		return err
	}
	return followerBinary.Remove()
}

// Close ends the connections that picks chooses, and returns them.
func Close(ctx context.Context, picks func(Connection) bool) ([]Connection, error) {
	connections, err := List()
	if err != nil {
		return nil, err
	}
	closed := []Connection{}
	for _, c := range connections {
		if picks(c) {
			if err := c.close(ctx); err != nil {
				return closed, err
			}
			closed = append(closed, c)
		}
	}
	if len(closed) == len(connections) {
		err = unload(ctx, rules.Clients, nil) // chains whose record was lost
	}
	return closed, err
}
