package e2e

import (
	"fmt"
	"net/netip"
)

// These scripts stand in for other programs on a host, by rules and routes of the kinds that those make.

// docker makes the chains and the policy that Docker's engine does.
const docker = `for chain in DOCKER DOCKER-USER DOCKER-ISOLATION; do iptables -N $chain; done
	iptables -A DOCKER-USER -j RETURN
	iptables -A DOCKER-ISOLATION -o docker0 ! -i docker0 -m conntrack --ctstate INVALID -j DROP
	iptables -I FORWARD -i docker0 -j ACCEPT
	iptables -I FORWARD -o docker0 -j DOCKER
	iptables -I FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
	iptables -I FORWARD -j DOCKER-ISOLATION
	iptables -I FORWARD -j DOCKER-USER
	iptables -P FORWARD DROP
	iptables -t nat -N DOCKER
	iptables -t nat -A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
	iptables -t nat -A DOCKER ! -i docker0 -p tcp --dport 5000 -j DNAT --to-destination 172.17.0.2:5000`

// kubernetes has a NodePort in the legacy backend, and marks what it masquerades or drops.
func kubernetes(pod netip.Addr, nodePort uint16) string {
	return fmt.Sprintf(`iptables-legacy-restore --noflush <<'END'
*nat
:KUBE-NODEPORTS -
:KUBE-SEP-WEB -
:KUBE-POSTROUTING -
-A PREROUTING -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS
-A OUTPUT -m addrtype --dst-type LOCAL -j KUBE-NODEPORTS
-A KUBE-NODEPORTS -p tcp --dport %d -j KUBE-SEP-WEB
-A KUBE-SEP-WEB -j MARK --or-mark 0x4000
-A KUBE-SEP-WEB -p tcp -j DNAT --to-destination %s:80
-A POSTROUTING -j KUBE-POSTROUTING
-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
-A KUBE-POSTROUTING -j MARK --xor-mark 0x4000
-A KUBE-POSTROUTING -j MASQUERADE
COMMIT
*filter
-A INPUT -m mark --mark 0x8000/0x8000 -j DROP
-A FORWARD -m mark --mark 0x8000/0x8000 -j DROP
-A FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
COMMIT
END`, nodePort, pod)
}

// tailscale has one other node, 100.64.0.2, in the namespace "tailnet".
const tailscale = `ip netns add tailnet; ip link add tailscale0 up type veth peer eth0 netns tailnet
	ip address add 100.64.0.1/32 dev tailscale0; ip route add 100.64.0.0/10 dev tailscale0 table 52; ip rule add priority 5270 table 52
	ip -n tailnet address add 100.64.0.2/10 dev eth0; ip -n tailnet link set eth0 up
	iptables -I INPUT -s 100.64.0.0/10 ! -i tailscale0 -j DROP
	iptables -I FORWARD -m mark --mark 0x40000/0xff0000 -j ACCEPT
	iptables -I FORWARD -i tailscale0 -j MARK --set-mark 0x40000/0xff0000
	iptables -t nat -A POSTROUTING -m mark --mark 0x40000/0xff0000 -j MASQUERADE`

// fail2ban bans a client from some ports, by an ipset and by a set of nftables.
func fail2ban(banned netip.Addr) string {
	return fmt.Sprintf(`ipset create f2b-web hash:ip timeout 3600; ipset add f2b-web %[1]s
	iptables -I FORWARD -p tcp --dport 443 -m set --match-set f2b-web src -j REJECT
	nft 'add table inet f2b; add set inet f2b banned { type ipv4_addr; elements = { %[1]s }; }
		add chain inet f2b in { type filter hook input priority -1; }; add rule inet f2b in tcp dport 9000 ip saddr @banned reject'`, banned)
}

// fullTunnel routes as wg-quick does for AllowedIPs=0.0.0.0/0, into a link that leads nowhere.
const fullTunnel = `ip link add wg0 up type veth peer wg0-far; ip link set wg0-far up; sysctl -qw net.ipv4.conf.wg0-far.arp_ignore=8
	ip address add 10.66.0.2/32 dev wg0; ip route add default dev wg0 table 51820
	ip rule add not fwmark 51820 table 51820; ip rule add table main suppress_prefixlength 0`

// leaveNoProgram takes all of those away.
const leaveNoProgram = `iptables-legacy -F; iptables-legacy -t nat -F; iptables-legacy -t nat -X
	for table in 'ip filter' 'ip nat' 'inet f2b'; do nft delete table $table 2>/dev/null || true; done
	for link in wg0 tailscale0; do ip link delete $link 2>/dev/null || true; done; ip netns delete tailnet 2>/dev/null || true
	for rule in 'table 52' 'table 51820' 'suppress_prefixlength 0'; do ip rule delete $rule 2>/dev/null || true; done
	timeout 5 sh -c 'while ipset list -n | grep -q f2b-web; do ipset destroy f2b-web || sleep 0.1; done' 2>/dev/null`
