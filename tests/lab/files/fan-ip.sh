#!/bin/sh
# Stands in for the ip of a Fan kernel: a Fan's tunnel becomes a plain VXLAN
# device that floods to its peers. `ip add-fan-peers ADDRESS...` names them.
set -eu
peers=/etc/lab/fan-peers

flood_to_peers() {
	for peer in "$peers"/*; do
		[ ! -e "$peer" ] || bridge fdb append 00:00:00:00:00:00 dev "$1" dst "${peer##*/}"
	done
}

if [ "${1:-}" = add-fan-peers ]; then
	shift
	mkdir -p "$peers"
	for peer; do : >"$peers/$peer"; done
	for tunnel in /sys/class/net/*-fan; do
		[ ! -e "$tunnel" ] || flood_to_peers "${tunnel##*/}"
	done
	exit
fi

case " $* " in
*" fan-map "*) ;;
# LXD holds a bridge's MTU with a dummy port. Not every kernel has dummy, and ifb does as well.
*"-mtu "*" dummy "*) exec /bin/ip $(echo "$*" | sed 's/ dummy/ ifb/') ;;
*) exec /bin/ip "$@" ;;
esac

previous='' tunnel=''
for word; do
	shift
	[ "$word" = fan-map ] || [ "$previous" = fan-map ] || set -- "$@" "$word"
	case $word in *-fan) tunnel=$word ;; esac
	previous=$word
done
/bin/ip "$@"
# A Fan carries no DHCP. Flooded, it would get a guest a lease from another host.
# The program drops IPv4 to 255.255.255.255; not every kernel has tc's drop action.
tc qdisc add dev "$tunnel" clsact
tc filter add dev "$tunnel" egress protocol ip bpf da bytecode '4,32 0 0 30,21 0 1 4294967295,6 0 0 2,6 0 0 0'
flood_to_peers "$tunnel"
