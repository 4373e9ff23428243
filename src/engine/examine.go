package engine

import (
	"context"
	"errors"

	"lxd-hostnet/src/explain"
	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/firewall"
	"lxd-hostnet/src/host/link"
	"lxd-hostnet/src/host/program"
	"lxd-hostnet/src/host/socket"
	"lxd-hostnet/src/spec"
)

// Examine reads as much as is asked of any host, managed or not, and plans for its committed config. It changes nothing, and takes no lock.
func (e *Engine) Examine(ctx context.Context, need facts.Need) (o Outcome, err error) {
	if o.committed, err = e.State(); err != nil {
		return o, err
	}
	o.State, o.Changing, need.LXD = o.committed, e.Store.Changing(), true
	err = e.observe(ctx, &o, need)
	return o, err
}

// Explain follows one connection across the host.
func (e *Engine) Explain(ctx context.Context, question explain.Question) (explain.Answer, error) {
	o, err := e.Examine(ctx, facts.Need{Programs: true, Words: true})
	if err != nil {
		return explain.Answer{}, err
	}
	return explain.Ask(question, o.Facts, o.Plan, &prober{ctx, map[spec.Ref]int{{}: 0}})
}

// prober looks into containers through the network namespace of their first process.
type prober struct {
	ctx  context.Context
	pids map[spec.Ref]int
}

func (p *prober) pid(instance spec.Ref) (pid int, err error) {
	if pid, known := p.pids[instance]; known {
		return pid, nil
	}
	if pid, err = localLXD.ContainerPID(p.ctx, instance); err == nil {
		p.pids[instance] = pid
	}
	return pid, err
}

func (p *prober) Route(instance spec.Ref, lookup facts.Lookup) (facts.Way, error) {
	pid, err := p.pid(instance)
	if err != nil {
		return facts.Way{}, err
	}
	return link.Lookup(pid, lookup)
}

func (p *prober) Inside(instance spec.Ref) (inside facts.Inside, err error) {
	pid, err := p.pid(instance)
	if err != nil {
		return inside, err
	}
	var errs [2]error
	inside.Firewall, errs[0] = firewall.Observe(program.InNetworkOf(p.ctx, pid), link.Families(), true)
	inside.Listeners, errs[1] = socket.ListenersOf(pid)
	return inside, errors.Join(errs[:]...)
}
