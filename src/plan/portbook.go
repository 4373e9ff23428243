package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

// holder is something other than an expose line that takes host ports.
type holder struct {
	listen   spec.Listen
	name     string
	socket   bool
	handmade bool
}

// portBook knows who has which host port.
type portBook struct {
	*planner
	holders   []holder
	committed map[spec.Listen]bool
	private   []string // the inventory's, worked out once
}

func (p *planner) newPortBook() portBook {
	book := portBook{planner: p, committed: map[spec.Listen]bool{}, private: p.inventory.private()}
	for _, forward := range p.committed.Spec.Forwards {
		book.committed[forward.Listen] = true
	}
	for _, forward := range p.inventory.Forwards {
		book.holders = append(book.holders, holder{listen: forward.Listen, name: forward.Holder, handmade: true})
	}
	for _, listener := range p.foreignListeners() {
		book.holders = append(book.holders, holder{listen: listener.Listen, name: cmp.Or(listener.Program, "a program on this host"), socket: true})
	}
	book.holders = append(book.holders, p.foreignTranslations()...)
	for _, listener := range p.host.LoopbackListeners {
		// A proxy that listens on every address takes loopback too.
		if p.config.Spec.ExposeMethod != spec.DNAT && listener.Protocol == spec.TCP {
			book.holders = append(book.holders, holder{listen: listener.Listen, name: cmp.Or(listener.Program, "a program on this host"), socket: true})
		}
	}
	return book
}

// foreignTranslations finds other people's DNAT of host ports, such as Docker's or hand-made rules.
func (p *planner) foreignTranslations() []holder {
	var holders []holder
	for _, rule := range p.host.Firewall.Rules.ForeignNAT() {
		if rule.ByLXD() && strings.Contains(rule.Text, "("+facts.ProxyPrefix) {
			continue // a device of ours, under LXD's xtables driver
		}
		for _, listen := range rule.Listens() {
			if !listen.Specific() || slices.Contains(p.inventory.local, listen.Address) {
				holders = append(holders, holder{listen: listen, name: fmt.Sprintf("the %s rule `-t nat -A %s %s`", rule.Table.Command(), rule.Chain, rule.Text), handmade: rule.Keeper() == ""})
			}
		}
	}
	return holders
}

// holder returns who, other than our forwards, has one of these ports.
func (b portBook) holder(listen spec.Listen) (holder, bool) {
	listens := b.listens(listen)
	for _, h := range b.holders {
		// A resolver's short-lived socket must not take down a wide UDP range that is already in force.
		passing := h.socket && h.listen.Protocol == spec.UDP && b.host.Ephemeral.Overlaps(h.listen.Ports) && b.committed[listen]
		if h.listen.Address.IsLoopback() && (listen.Address.IsValid() || len(b.config.Spec.ExposeAddress) > 0) {
			continue
		}
		if !passing && slices.ContainsFunc(listens, h.listen.Overlaps) {
			return h, true
		}
	}
	return holder{}, false
}

// free reports whether a controller could be given this TCP port.
func (b portBook) free(port uint16) bool {
	_, held := b.holder(spec.Listen{Ports: spec.Port(port), Protocol: spec.TCP})
	return !held && !b.listed(port)
}

// listed reports whether an expose line has this TCP port.
func (b portBook) listed(port uint16) bool {
	listen := spec.Listen{Ports: spec.Port(port), Protocol: spec.TCP}
	return slices.ContainsFunc(b.config.Spec.Forwards, func(f spec.Forward) bool { return f.Listen.Overlaps(listen) })
}

func (b portBook) conflict(f Forward) *spec.Error {
	if h, held := b.holder(f.Listen); held {
		return taken(f.Option, h)
	}
	if f.Option != spec.Expose {
		return nil
	}
	for _, reserved := range b.reservedPorts() {
		if reserved.listen.Overlaps(f.Listen) {
			return taken(f.Option, reserved)
		}
	}
	return nil
}

// reservedPorts lists the host ports of controllers, present and future.
func (p *planner) reservedPorts() []holder {
	var reserved []holder
	add := func(port uint16, name string) {
		if port != 0 {
			reserved = append(reserved, holder{listen: spec.Listen{Ports: spec.Port(port), Protocol: spec.TCP}, name: name})
		}
	}
	if p.config.ExposesControllers() {
		add(spec.ControllerAPIPort, string(spec.ExposeController))
		add(p.config.Spec.ControllerSSHPort, string(spec.ControllerSSHPort))
	}
	for _, controller := range p.Controllers {
		add(controller.Ports.API, "the controller "+controller.Instance.String())
		add(controller.Ports.SSH, "the controller "+controller.Instance.String())
	}
	return reserved
}

func taken(option spec.Name, h holder) *spec.Error {
	fixes := map[spec.Name]string{
		spec.Expose:            "choose another host port or address",
		spec.ControllerSSHPort: "set controller-ssh-port to a free port, or to 0",
		spec.ExposeController:  "free the port, or pick other addresses with expose-address",
	}
	fix := fixes[option]
	if h.handmade {
		fix += ", or retire it as `hostnet import` shows"
	}
	return &spec.Error{Cause: fmt.Sprintf("port %s/%s is in use by %s", h.listen.Ports, h.listen.Protocol, h.name), Fix: fix}
}

// checkMetricsPort judges only a new value: from then on the socket is the daemon's own.
func (p *planner) checkMetricsPort() {
	port := p.config.Spec.MetricsPort
	listen := spec.Listen{Address: netip.AddrFrom4([4]byte{127, 0, 0, 1}), Ports: spec.Port(port), Protocol: spec.TCP}
	for _, l := range slices.Concat(p.host.Listeners, p.host.LoopbackListeners) {
		if port != p.committed.Spec.MetricsPort && l.Overlaps(listen) && l.Program != "" && l.Program != "hostnet" {
			p.report(Blocking, spec.Error{Option: spec.MetricsPort, Entry: listen.Ports.String(), Cause: "that port is in use by " + l.Program, Fix: "choose another"})
			return
		}
	}
}
