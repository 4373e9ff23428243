package lab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
)

// TrunkVLAN is the VLAN under which the VM's trunk carries the hosts' link.
const TrunkVLAN = 100

// plugTap adds a port to one of the lab's links. The port goes when the file is closed.
func (l *Lab) plugTap(name string, to link) (*os.File, error) {
	pid, err := l.daemonPID()
	if err != nil {
		return nil, err
	}
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name},
		Mode:      netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	err = inNetworkOf(pid, "the lab", func() error {
		bridge, err := netlink.LinkByName(to.bridge)
		if err != nil {
			return err
		}
		if err := netlink.LinkAdd(tap); err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetMaster(tap, bridge), netlink.LinkSetUp(tap))
	})
	if err != nil {
		return nil, fmt.Errorf("add the tap %s: %w", name, err)
	}
	return tap.Fds[0], nil
}

// tagger carries the hosts' link over the remotes' link, as TrunkVLAN. The machine's own kernel may have no VLANs.
type tagger struct {
	access, trunk *os.File
	relays        sync.WaitGroup
}

func (l *Lab) startTagger() (*tagger, error) {
	access, err := l.plugTap("vlan-access", hostLink)
	if err != nil {
		return nil, err
	}
	trunk, err := l.plugTap("vlan-trunk", remoteLink)
	if err != nil {
		return nil, errors.Join(err, access.Close())
	}
	t := &tagger{access: access, trunk: trunk}
	t.relays.Go(func() { relay(access, trunk, addTag) })
	t.relays.Go(func() { relay(trunk, access, removeTag) })
	return t, nil
}

func (t *tagger) stop() {
	t.access.Close()
	t.trunk.Close()
	t.relays.Wait()
}

// relay passes on each frame that rewrite does not turn into nil, until from is closed.
func relay(from, to *os.File, rewrite func(frame []byte) []byte) {
	for buffer := make([]byte, 1<<16); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if frame := rewrite(buffer[:n]); frame != nil {
			_, _ = to.Write(frame) // A switch may drop a frame.
		}
	}
}

// A frame's tag follows its two MACs.
const tagOffset = 12

var trunkTag = binary.BigEndian.AppendUint16([]byte{0x81, 0x00}, TrunkVLAN)

func addTag(frame []byte) []byte {
	return slices.Concat(frame[:tagOffset], trunkTag, frame[tagOffset:])
}

func removeTag(frame []byte) []byte {
	payload, tagged := bytes.CutPrefix(frame[tagOffset:], trunkTag)
	if !tagged {
		return nil
	}
	return slices.Concat(frame[:tagOffset], payload)
}
