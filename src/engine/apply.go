package engine

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"syscall"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// rounds bounds how often one apply plans again: for what follows from its own steps, and for instances that change under it.
const rounds = 5

// Apply makes an edit. New config takes effect whole or not at all.
func (e *Engine) Apply(ctx context.Context, edit state.Edit) (plan.Outcome, error) {
	return e.locked(ctx, always, func(unfinished error) (plan.Outcome, error) { return e.apply(ctx, edit, e.Permit, unfinished) })
}

func (e *Engine) apply(ctx context.Context, edit state.Edit, permit func(plan.Outcome) error, unfinished error) (plan.Outcome, error) {
	o, err := e.Preview(ctx, edit)
	switch {
	case err != nil:
	case len(o.Refusals) > 0:
		err = &Refused{o.Refusals}
	case !o.Reconfigures && !o.Plan.Relinks:
		o.Repairing = true
		err = errors.Join(e.repair(ctx, &o), unfinished)
	case unfinished != nil:
		err = unfinished
	default:
		if o.Plan.Relinks && permit != nil {
			err = permit(o)
		}
		if err == nil {
			err = e.applyChange(ctx, &o)
		}
	}
	return o, err
}

// Reconcile brings the host back to the committed config, as far as that takes no change to the uplink.
func (e *Engine) Reconcile(ctx context.Context) (plan.Outcome, error) {
	return e.reconcile(ctx, state.State.NeedsLXD)
}

// Restore is Reconcile from LXD's last answer, without calling it. After a reboot, that loads the filter and no forward.
func (e *Engine) Restore(ctx context.Context) (plan.Outcome, error) { return e.reconcile(ctx, never) }

func (e *Engine) reconcile(ctx context.Context, asks asksLXD) (plan.Outcome, error) {
	return e.locked(ctx, asks, func(unfinished error) (o plan.Outcome, err error) {
		if o.Committed, err = e.State(); err != nil {
			return o, err
		}
		o.State, o.Repairing = o.Committed, true
		if err = e.observe(ctx, &o, facts.Need{LXD: asks(o.State)}); err == nil {
			err = e.repair(ctx, &o)
		}
		return o, errors.Join(err, unfinished)
	})
}

// locked runs work under the lock, once any change whose process died has been finished or undone. Work hears if that failed.
func (e *Engine) locked(ctx context.Context, asks asksLXD, work func(unfinished error) (plan.Outcome, error)) (plan.Outcome, error) {
	unlock, err := e.Store.Lock(ctx)
	if err != nil {
		return plan.Outcome{}, err
	}
	defer unlock()
	defer syscall.Umask(syscall.Umask(0o022)) // networkd is not root, and must be able to read what we write
	return work(errors.Join(e.Store.Tidy(), e.undo(ctx, state.Undone{Reason: "the change was interrupted"}, asks)))
}

// runner is what differs between a change and a repair.
type runner interface {
	skips(plan.Step) bool
	prepare(context.Context) error
	run(context.Context, plan.Step) error
}

// repair undoes nothing when a step fails: what it had mended is closer to the config than what it found.
func (e *Engine) repair(ctx context.Context, o *plan.Outcome) error {
	earlier := o.Committed.Memory.Failures
	err := e.converge(ctx, o, repairer{e, o})
	if o.State.Memory.Failures = nil; len(o.Failures) == 0 && (o.Facts.LXD == nil || len(o.Plan.Held) > 0) && !o.State.Config.Idle() {
		o.State.Memory.Failures = earlier // they were not tried this time
	}
	for _, failure := range o.Failures {
		if o.State.NeedsService() {
			o.State.Memory.Failures = append(o.State.Memory.Failures, failure.Error())
		}
	}
	return errors.Join(err, e.Store.Save(o.State))
}

type repairer struct {
	*Engine
	outcome *plan.Outcome
}

func (repairer) skips(plan.Step) bool { return false }

// prepare goes on when the disk is full, since a missing filter is the greater harm.
func (r repairer) prepare(context.Context) error {
	memory := &r.outcome.State.Memory
	memory.Originals = memory.Originals.With(r.outcome.Plan.Memory.Originals)
	memory.Editing = memory.Editing || r.outcome.Plan.Memory.Editing
	_ = r.Store.Save(r.outcome.State)
	return nil
}

func (r repairer) run(ctx context.Context, step plan.Step) error {
	return r.Engine.run(ctx, step, false)
}

// converge runs the plan and reads the host back, until nothing is left to do.
func (e *Engine) converge(ctx context.Context, o *plan.Outcome, r runner) error {
	for range rounds {
		steps := slices.DeleteFunc(slices.Clone(o.Plan.Steps), func(step plan.Step) bool { return r.skips(step) || includes(o.Failed, step) })
		if len(steps) == 0 {
			o.State.Memory = o.Plan.Memory
			return nil
		}
		if err := r.prepare(ctx); err != nil {
			return err
		}
		for _, step := range steps {
			switch err := r.run(ctx, step); {
			case err == nil:
				o.Done = append(o.Done, step)
			case plan.Optional(step):
				o.Failed, o.Failures = append(o.Failed, step), append(o.Failures, err)
			default:
				return err
			}
		}
		if err := e.readBack(ctx, o); err != nil {
			return err
		}
	}
	for _, step := range o.Plan.Steps {
		if !plan.Optional(step) && includes(o.Done, step) {
			return fmt.Errorf("%s: it ran, but the host does not show it", step)
		}
	}
	return nil
}

func (e *Engine) readBack(ctx context.Context, o *plan.Outcome) error {
	before, silence := o.Plan, o.Facts.LXDError // an LXD that did not answer is not waited for a second time
	o.State.Memory = before.Memory
	if err := e.observe(ctx, o, facts.Need{LXD: o.Facts.LXD != nil, Silence: silence}); err != nil {
		return fmt.Errorf("read the host back: %w", err)
	}
	// The second half of a switch between modes can be judged only once the first is made.
	for _, problem := range o.Plan.Refusals(before) {
		if before.Relinks && (problem.Option == spec.BridgeNIC || problem.Option == spec.ModeOption) {
			return errors.New(problem.String())
		}
	}
	return nil
}

func includes(steps []plan.Step, step plan.Step) bool {
	return slices.ContainsFunc(steps, func(other plan.Step) bool { return reflect.DeepEqual(other, step) })
}

func (e *Engine) run(ctx context.Context, step plan.Step, undoing bool) error {
	if e.Progress != nil {
		e.Progress(step, undoing)
	}
	err := ctx.Err()
	if err == nil {
		err = e.Host.Run(ctx, step)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", step, err)
	}
	return nil
}
