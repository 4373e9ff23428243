package link

import (
	"errors"

	"github.com/vishvananda/netlink"
)

// SetHairpin sets a bridge port's hairpin mode. A port that has gone needs nothing.
func SetHairpin(port string, on bool) error {
	link, err := netlink.LinkByName(port)
	if isGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	return netlink.LinkSetHairpin(link, on)
}

func isGone(err error) bool {
	_, gone := errors.AsType[netlink.LinkNotFoundError](err)
	return gone
}
