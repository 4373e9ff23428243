package lxd

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/canonical/lxd/shared/api"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// containerState reads a running container's addresses from the kernel, where LXD reads them too. Asking LXD costs
// some thirty times as much, since it also measures disks, memory and processes. It is nil if LXD must be asked after all.
func containerState(instance api.Instance) *api.InstanceState {
	if instance.Type != string(api.InstanceTypeContainer) || instance.StatusCode != api.Running {
		return nil
	}
	namespace, macs := -1, []string{}
	for device, config := range instance.ExpandedDevices {
		if config["type"] != "nic" {
			continue
		}
		macs = append(macs, cmp.Or(config["hwaddr"], instance.Config["volatile."+device+".hwaddr"]))
		if port, err := netlink.LinkByName(instance.Config["volatile."+device+".host_name"]); err == nil && port.Type() == "veth" {
			namespace = max(namespace, port.Attrs().NetNsID)
		}
	}
	if namespace < 0 {
		return nil
	}
	links, err := linksIn(uint32(namespace))
	if err != nil {
		return nil
	}
	// The MACs show that the namespace is this container's, and holds all its NICs.
	for _, link := range links {
		macs = slices.DeleteFunc(macs, func(mac string) bool { return strings.EqualFold(mac, link.Hwaddr) })
	}
	if len(macs) > 0 {
		return nil
	}
	return &api.InstanceState{StatusCode: instance.StatusCode, Network: links}
}

// linksIn lists the links of the network namespace that has this id, by name, with their MACs and addresses.
func linksIn(namespace uint32) (map[string]api.InstanceStateNetwork, error) {
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	// Without this, the kernel would ignore the id, and list the host's own addresses.
	if err := unix.SetsockoptInt(socket.GetFd(), unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1); err != nil {
		return nil, err
	}
	dump := func(command int, header nl.NetlinkRequestData, idAttribute int, each func(message []byte, attributes map[uint16][]byte)) error {
		request := nl.NewNetlinkRequest(command, unix.NLM_F_DUMP)
		request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
		request.AddData(header)
		request.AddData(nl.NewRtAttr(idAttribute, nl.Uint32Attr(namespace)))
		messages, err := request.Execute(unix.NETLINK_ROUTE, 0)
		for _, message := range messages {
			parsed, parseErr := nl.ParseRouteAttr(message[header.Len():])
			attributes := make(map[uint16][]byte, len(parsed))
			for _, attribute := range parsed {
				attributes[attribute.Attr.Type] = attribute.Value
			}
			each(message, attributes)
			err = errors.Join(err, parseErr)
		}
		return err
	}

	links, names := map[string]api.InstanceStateNetwork{}, map[uint32]string{}
	linksErr := dump(unix.RTM_GETLINK, nl.NewIfInfomsg(unix.AF_UNSPEC), unix.IFLA_TARGET_NETNSID, func(message []byte, attributes map[uint16][]byte) {
		name := unix.ByteSliceToString(attributes[unix.IFLA_IFNAME])
		names[uint32(nl.DeserializeIfInfomsg(message).Index)] = name
		links[name] = api.InstanceStateNetwork{Hwaddr: net.HardwareAddr(attributes[unix.IFLA_ADDRESS]).String()}
	})
	addressesErr := dump(unix.RTM_GETADDR, nl.NewIfAddrmsg(unix.AF_UNSPEC), unix.IFA_TARGET_NETNSID, func(message []byte, attributes map[uint16][]byte) {
		// LXD lists an address that has a label, such as eth0:1, apart from its link.
		name := cmp.Or(unix.ByteSliceToString(attributes[unix.IFA_LABEL]), names[nl.DeserializeIfAddrmsg(message).Index])
		addr, ok := netip.AddrFromSlice(attributes[unix.IFA_LOCAL]) // beside it, IFA_ADDRESS is a peer's
		if !ok {
			addr, _ = netip.AddrFromSlice(attributes[unix.IFA_ADDRESS])
		}
		link := links[name]
		link.Addresses = append(link.Addresses, api.InstanceStateNetworkAddress{Address: addr.String()})
		links[name] = link
	})
	return links, errors.Join(linksErr, addressesErr)
}
