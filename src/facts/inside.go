package facts

import (
	"errors"
	"net/netip"
)

// Inside is what decides whether a container takes or makes a connection.
type Inside struct {
	Firewall  Firewall
	Listeners []Listener // those on loopback too
}

// ErrNoRoute is the kernel's answer to a Lookup that finds no route.
var ErrNoRoute = errors.New("no route")

// Lookup asks the kernel for a route. With In, it is for a packet that arrives on that link.
type Lookup struct {
	From, To netip.Addr
	In       string
}

// Way is its answer.
type Way struct {
	Link    string
	Gateway netip.Addr // unset on the link itself
	Source  netip.Addr
	Local   bool
}

// GuestLink is a link inside a container.
type GuestLink struct {
	MAC       string
	Addresses []netip.Addr
}
