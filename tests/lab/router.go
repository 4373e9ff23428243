package lab

import (
	"context"
	"fmt"
	"net/netip"
	"os"
)

const (
	// reservationDir holds a dnsmasq dhcp-host line for each possible host.
	reservationDir = "etc/lab/reservations/"
	// reservationMarker, in a node's directory, says that Remove must restore its reservation.
	reservationMarker = "reservation-changed"
)

func (t tree) addRouter(l *Lab) {
	t[netplanFile] = file{text: asset("netplan-router.yaml"), mode: 0o600}
	t["etc/lab/dnsmasq.conf"] = file{text: asset("dnsmasq.conf")}
	t["etc/systemd/system/dnsmasq.service"] = file{text: asset("dnsmasq.service")}
	t["etc/systemd/system/multi-user.target.wants/dnsmasq.service"] = file{target: "../dnsmasq.service"}
	t["etc/sysctl.d/50-lab-forward.conf"] = file{text: "net.ipv4.ip_forward = 1\nnet.ipv6.conf.all.forwarding = 1\n"}
	for i := 1; i <= hostKind.limit; i++ {
		host := l.node(hostKind, i)
		t[reservationDir+host.Name] = file{text: reservation(host, host.IPv4)}
	}
}

func reservation(host *Node, addr netip.Addr) string {
	return fmt.Sprintf("%s,%s\n", host.MAC, addr)
}

// SetReservation makes the router offer addr to the host's MAC from its next
// DHCP request on. No node is given 198.51.100.90-98 or .140-149. The host's
// IPv4 field does not change, and removing the host restores its reservation.
func (l *Lab) SetReservation(ctx context.Context, host *Node, addr netip.Addr) error {
	if host.kind != hostKind {
		return fmt.Errorf("%s does not use DHCP: name a host", host.Name)
	}
	if !hostLink.ipv4.Contains(addr) {
		return fmt.Errorf("bad reservation %s: use an address in %s", addr, hostLink.ipv4)
	}
	if err := os.WriteFile(host.path(reservationMarker), nil, 0o644); err != nil {
		return err
	}
	router := l.node(routerKind, 1)
	if err := router.WriteFile(ctx, "/"+reservationDir+host.Name, []byte(reservation(host, addr)), 0o644); err != nil {
		return err
	}
	_, err := router.Run(ctx, "systemctl", "reload", "dnsmasq")
	return err
}
