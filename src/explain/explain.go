// Package explain says whether one machine or instance can connect to another and, if not, what stops it.
// It sends no packet, and asks the host only through Probe.
package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/trace"
)

// Probe reads what only a particular question needs. A zero instance means the host.
type Probe interface {
	Route(instance spec.Ref, lookup facts.Lookup) (facts.Way, error)
	Inside(instance spec.Ref) (facts.Inside, error)
}

const (
	hostName = "host"
	// clientPort stands for any.
	clientPort = 49152
)

// walk is one connection on its way. Each of its steps reports whether the connection goes on.
type walk struct {
	Answer
	host     facts.Facts
	lxd      facts.LXD
	plan     plan.Plan
	probe    Probe
	local    []netip.Addr
	firewall *trace.Firewall
	conn     trace.Connection
	// doubt is the first thing that we could not judge. It makes any later success unknown.
	doubt, doubtFix string
	// astray means that the connection may have gone elsewhere, so a later failure is unknown too.
	astray bool
}

// Ask follows a connection across the host, whose plan for its committed config is planned.
func Ask(q Question, host facts.Facts, planned plan.Plan, probe Probe) (Answer, error) {
	w := &walk{host: host, plan: planned, probe: probe, local: host.Addresses(), Answer: Answer{Hops: []Hop{}}}
	if host.LXD != nil {
		w.lxd = *host.LXD
	}
	w.firewall = trace.New(host.Firewall.Rules, host.Firewall.Native, host.Firewall.Sets, w.local)
	from, err := w.resolve("from", q.From)
	if err != nil {
		return Answer{}, err
	}
	to, err := w.resolve("to", q.To)
	if err != nil {
		return Answer{}, err
	}
	if q.From.Address.IsValid() && q.To.Address.IsValid() && q.From.Address.Is4() != q.To.Address.Is4() {
		return Answer{}, &spec.Error{Option: "to", Entry: q.To.String(), Cause: "its IP version is not that of " + q.From.String(), Fix: "write two addresses of one version, or a name"}
	}
	port := q.Port
	if port == 0 && (to.instance.Controller || to.isHost && len(planned.Memory.Controllers) > 0) {
		port = spec.ControllerAPIPort
	}
	w.start(q, from, to, cmp.Or(port, spec.ControllerLoginPort))
	return w.Answer, nil
}

// party is a Party, found on this host or not.
type party struct {
	Party
	isHost   bool
	instance facts.Instance // zero unless it is one
}

func (w *walk) resolve(which spec.Name, p Party) (party, error) {
	if p.Address.IsValid() {
		instance, _, _ := w.ownerOf(p.Address)
		return party{p, w.isLocal(p.Address), instance}, nil
	}
	instance, found := w.lxd.Find(p.Name)
	switch {
	case found:
		return party{Party: p, instance: instance}, nil
	case strings.EqualFold(p.Name.String(), hostName):
		return party{Party: p, isHost: true}, nil
	case w.host.LXD == nil:
		return party{}, fmt.Errorf("can't look for the instance %s: %w", p, w.host.LXDError)
	}
	return party{}, &spec.Error{Option: which, Entry: p.String(), Cause: "no such instance on this host", Fix: "write [PROJECT/]NAME as `lxc list` shows it, an address, or " + hostName}
}

func (w *walk) start(q Question, from, to party, port uint16) {
	w.From, w.To = from.String(), fmt.Sprintf("%s port %d/%s", to, port, q.Protocol)
	for _, p := range []party{from, to} {
		if ref := p.instance.Ref; !ref.IsZero() && !p.instance.Running {
			w.stop(fmt.Sprintf("the instance %s is not running", ref), "lxc start "+lxcName(ref))
			return
		}
	}
	dialled := cmp.Or(to.Address, w.addressOf(to, from.Address))
	if !dialled.IsValid() {
		w.stop(fmt.Sprintf("%s has no address that %s could dial", to, from), "see why it gets no lease: hostnet doctor")
		return
	}
	w.conn = trace.Connection{Protocol: q.Protocol, Dialled: netip.AddrPortFrom(dialled, port), Server: netip.AddrPortFrom(dialled, port)}
	if !to.Address.IsValid() {
		w.To = fmt.Sprintf("%s (%s) port %d/%s", to, dialled, port, q.Protocol)
	}
	for _, name := range w.host.Firewall.Unread {
		w.unsure(fmt.Sprintf("the nftables table %s can't be read", name), "")
	}
	switch {
	case from.isHost:
		w.fromHost(from.Address)
	case !from.instance.Ref.IsZero():
		w.fromInstance(from.instance, from.Address)
	default:
		w.fromOutside(from.Address)
	}
}

// addressOf picks the address that a name stands for: in the client's IP version if that is known, and else IPv4 first.
func (w *walk) addressOf(p party, client netip.Addr) netip.Addr {
	candidates := w.local
	if !p.isHost {
		candidates = nil
		for _, nic := range p.instance.NICs {
			candidates = append(candidates, nic.Addresses...)
		}
	}
	for _, family := range rules.Families {
		if at := slices.IndexFunc(candidates, family.Has); at >= 0 && (!client.IsValid() || family.Has(client)) {
			return candidates[at]
		}
	}
	return netip.Addr{}
}

func (w *walk) isLocal(addr netip.Addr) bool {
	return addr.IsLoopback() || slices.Contains(w.local, addr)
}

func (w *walk) ownerOf(addr netip.Addr) (owner facts.Instance, on facts.NIC, found bool) {
	for _, instance := range w.lxd.Instances {
		for _, nic := range instance.NICs {
			if !slices.Contains(nic.Addresses, addr) || w.isLocal(addr) {
				continue
			} else if found && owner.Ref != instance.Ref {
				w.astray = true
				w.unsure(fmt.Sprintf("both %s and %s have the address %s", owner.Ref, instance.Ref, addr), "give one of them another")
			}
			owner, on, found = instance, nic, true
		}
	}
	return owner, on, found
}

func lxcName(ref spec.Ref) string {
	if ref.Project == spec.DefaultProject {
		return spec.ShellWord(ref.Name)
	}
	return spec.ShellWord(ref.Name) + " --project " + spec.ShellWord(ref.Project)
}

func (w *walk) hop(stage Stage, format string, args ...any) {
	w.Hops = append(w.Hops, Hop{stage, fmt.Sprintf(format, args...)})
}

func (w *walk) unsure(doubt, fix string) {
	if w.doubt == "" {
		w.doubt, w.doubtFix = doubt, fix
	}
}

// stop ends the walk at something that the connection can't pass.
func (w *walk) stop(reason, fix string) bool {
	w.Verdict, w.Reason, w.Fix = NoPath, reason, fix
	if w.astray {
		w.Verdict, w.Reason = Unknown, fmt.Sprintf("%s; if that does not divert it, %s", w.doubt, reason)
	}
	return false
}

// giveUp ends the walk where we can see no further.
func (w *walk) giveUp(reason, fix string) bool {
	w.Verdict, w.Reason, w.Fix = Unknown, cmp.Or(w.doubt, reason), cmp.Or(w.doubtFix, fix)
	return false
}

func (w *walk) arrive(reason string) {
	if w.Verdict, w.Reason = Reachable, reason; w.doubt != "" {
		w.giveUp("", "")
	}
}
