package engine

import (
	"context"
	"errors"
	"time"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/rules"
	"lxd-hostnet/src/state"
	"lxd-hostnet/src/txn"
)

// Enforce repairs the filter. It waits for neither LXD nor the holder of the lock, only for a load of rules that is in progress.
func (e *Engine) Enforce(ctx context.Context) error {
	if _, err := e.lockedWithin(ctx, 0, e.reconciling(ctx, never)); !errors.Is(err, errBusy) {
		return err
	}
	unlock, err := e.Store.LockFirewall(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	missing, err := e.missingFilter(ctx)
	errs := []error{err}
	for _, step := range missing {
		errs = append(errs, e.runBackingOff(ctx, step))
	}
	if err = errors.Join(errs...); err == nil && len(missing) > 0 {
		e.uncounted.Add(1)
	}
	return err
}

// missingFilter is what the host lacks of the filter that the holder of the lock has loaded or, if it has loaded none, of the committed one.
func (e *Engine) missingFilter(ctx context.Context) ([]plan.Step, error) {
	if intent := e.Store.Intent(); intent != nil {
		host, err := e.Host.Observe(ctx, facts.Need{})
		if err != nil {
			return nil, err
		}
		return plan.Missing(intent.Filter, host), nil
	}
	committed, err := e.State()
	if err != nil || e.Store.Unannounced() {
		return nil, err
	}
	o, err := e.planWithoutLXD(ctx, committed)
	if err != nil {
		return nil, err
	}
	return plan.Missing(o.Plan.Filter, o.Facts), nil
}

// planWithoutLXD plans a repair from LXD's last answer.
func (e *Engine) planWithoutLXD(ctx context.Context, wanted state.State) (plan.Outcome, error) {
	o := plan.Outcome{Committed: wanted, State: wanted, Repairing: true}
	err := e.observe(ctx, &o, facts.Need{Paths: noProbes})
	return o, err
}

// enforces reports whether a step helps to keep anyone out, and opens no path that has no check of its own.
func enforces(step plan.Step) bool {
	switch step := step.(type) {
	case plan.LoadSet, plan.LoadBridgeNetfilter, plan.GuardNamedPorts:
		return true
	case plan.LoadTable:
		return step.Table.ID.Name == rules.NAT || step.Table.ID.Name == rules.Mangle && !step.Table.Empty()
	case plan.SetSwitch:
		return step.On && step.Switch != facts.ForwardIPv4
	case plan.GuardTags:
		return step.On
	}
	return false
}

// inFirewall reports whether a step changes what decides access, and so runs under the firewall's lock.
func inFirewall(step plan.Step) bool {
	switch step := step.(type) {
	case plan.LoadSet, plan.DestroySet, plan.LoadTable, plan.DropTable, plan.DeleteProxyRules, plan.GuardTags, plan.GuardNamedPorts:
		return true
	case plan.SetSwitch:
		return step.Switch != facts.ForwardIPv4
	}
	return false
}

// firewallLock is held across each run of such steps, and let go for all others.
type firewallLock struct {
	store  txn.Store
	unlock func() // nil unless it is held
}

func (l *firewallLock) take(ctx context.Context) (err error) {
	l.unlock, err = l.store.LockFirewall(ctx)
	return err
}

// holdFor reports whether it took the lock anew, so that others may have changed the firewall meanwhile.
func (l *firewallLock) holdFor(ctx context.Context, step plan.Step) (resumed bool, err error) {
	switch {
	case !inFirewall(step):
		l.release()
	case l.unlock == nil:
		return true, l.take(ctx)
	}
	return false, nil
}

// takeOrGoOn is for an undo, which no other process may hold up.
func (l *firewallLock) takeOrGoOn(ctx context.Context) {
	const longest = 3 * time.Second
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longest)
	defer cancel()
	if l.unlock == nil && l.take(ctx) != nil {
		l.unlock = func() {}
	}
}

func (l *firewallLock) release() {
	if l.unlock != nil {
		l.unlock()
		l.unlock = nil
	}
}

// withdrawIntent waits for whoever is acting on it.
func (e *Engine) withdrawIntent(ctx context.Context) {
	if !e.Store.Announced() {
		return
	}
	lock := firewallLock{store: e.Store}
	defer lock.release()
	lock.takeOrGoOn(ctx)
	_ = e.Store.Withdraw() // the next holder of the lock tries again
}
