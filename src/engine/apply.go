package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/state"
	"lxd-hostnet/src/txn"
)

// rounds bounds how often one apply plans again for instances that change under it.
const rounds = 3

// Apply makes an edit. New config takes effect whole or not at all.
func (e *Engine) Apply(ctx context.Context, edit state.Edit) (Outcome, error) {
	return e.apply(ctx, edit, always)
}

// Reconcile brings the host back to the committed config.
func (e *Engine) Reconcile(ctx context.Context) (Outcome, error) {
	return e.apply(ctx, state.Keep, state.State.NeedsLXD)
}

// Restore is Reconcile from LXD's last answer, without calling it. After a reboot, that loads the filter and no forward.
func (e *Engine) Restore(ctx context.Context) (Outcome, error) {
	return e.apply(ctx, state.Keep, never)
}

func (e *Engine) apply(ctx context.Context, edit state.Edit, asks asksLXD) (Outcome, error) {
	unlock, err := e.Store.Lock(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer unlock()
	unfinished := e.recoverChange(ctx, asks)

	o, err := e.preview(ctx, edit, asks)
	switch {
	case err != nil:
	case len(o.Refusals) > 0:
		err = &Refused{o.Refusals}
	case !o.Reconfigures:
		err = errors.Join(e.repair(ctx, &o), unfinished)
	case unfinished != nil:
		err = unfinished
	default:
		err = e.change(ctx, &o, asks)
	}
	return o, err
}

// repair undoes nothing when a step fails: what it had mended is closer to the config than what it found.
// It also goes on when the disk is full, since a missing filter is the greater harm.
func (e *Engine) repair(ctx context.Context, o *Outcome) error {
	err := e.converge(ctx, o, func() error {
		o.State.Memory.Originals = o.State.Memory.Originals.With(o.Plan.Memory.Originals)
		_ = e.Store.Save(o.State)
		return nil
	})
	return errors.Join(err, e.Store.Save(o.State))
}

// change applies new config under a journal.
func (e *Engine) change(ctx context.Context, o *Outcome, asks asksLXD) error {
	journal := txn.Journal{BootID: o.Facts.BootID, Config: o.State.Config}
	if err := e.Store.Begin(journal); err != nil {
		return err
	}
	err := e.converge(ctx, o, func() error {
		journal.Undo = slices.Concat(o.Plan.Undo, journal.Undo)
		return e.Store.Extend(journal)
	})
	if err == nil {
		err = e.Store.Commit(o.State)
	}
	if err != nil {
		why := state.Undone{Reason: err.Error(), Hold: ctx.Err() == nil}
		return errors.Join(&RolledBack{err}, e.undo(context.WithoutCancel(ctx), why, asks))
	}
	return errors.Join(e.Store.Tidy(), e.Store.Save(o.State))
}

// converge runs the plan and reads the host back, until nothing is left to do.
func (e *Engine) converge(ctx context.Context, o *Outcome, beforeSteps func() error) error {
	var failed []plan.Step
	for range rounds {
		steps := slices.DeleteFunc(slices.Clone(o.Plan.Steps), func(step plan.Step) bool { return includes(failed, step) })
		if len(steps) == 0 {
			o.State.Memory = o.Plan.Memory
			return nil
		}
		if err := beforeSteps(); err != nil {
			return err
		}
		for _, step := range steps {
			switch err := e.run(ctx, step, false); {
			case err == nil:
				o.Done = append(o.Done, step)
			case plan.Optional(step):
				failed, o.Failures = append(failed, step), append(o.Failures, err)
			default:
				return err
			}
		}
		o.State.Memory = o.Plan.Memory
		silence := o.Facts.LXDError // an LXD that did not answer is not waited for a second time
		if err := e.observe(ctx, o, facts.Need{LXD: o.Facts.LXD != nil}); err != nil {
			return fmt.Errorf("read the host back: %w", err)
		}
		o.Facts.LXDError = cmp.Or(o.Facts.LXDError, silence)
	}
	for _, step := range o.Plan.Steps {
		if !plan.Optional(step) && includes(o.Done, step) {
			return fmt.Errorf("%s: it ran, but the host does not show it", step)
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
