package lab

import "fmt"

const netplanFile = "etc/netplan/50-cloud-init.yaml"

// ownFiles are the files in which the node differs from the image.
func (n *Node) ownFiles() tree {
	files := tree{
		"etc/hostname": {text: n.Name + "\n"},
		"etc/hosts":    {text: "127.0.0.1 localhost\n127.0.1.1 " + n.Name + "\n::1 localhost ip6-localhost\n"},
	}
	gateway4, gateway6 := n.kind.link.addresses(routerNumber)
	switch n.kind {
	case routerKind:
		files.addRouter(n.lab)
	case hostKind:
		files[netplanFile] = file{text: fmt.Sprintf(asset("netplan-host.yaml"), n.IPv6), mode: 0o600}
		// LXD 5.0 kills the process that a pid file from the last boot names, and a container reuses low ids at once.
		files["etc/tmpfiles.d/lab-lxd.conf"] = file{text: "r! /var/lib/lxd/networks/*/*.pid\n"}
		// One IPv6 address makes the host's source address predictable.
		files["etc/systemd/network/10-netplan-eth0.network.d/lab.conf"] = file{text: "[IPv6AcceptRA]\nUseAutonomousPrefix=no\n"}
	default:
		files[netplanFile] = file{text: fmt.Sprintf(asset("netplan-static.yaml"), n.IPv4, n.IPv6, gateway4, gateway6), mode: 0o600}
	}
	if n.kind != hostKind {
		files["etc/sysctl.d/50-lab-no-dad.conf"] = file{text: "net.ipv6.conf.*.accept_dad = 0\n"}
	}
	return files
}
