package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/state"
	"lxd-hostnet/src/txn"
)

const (
	// undoPasses is how often a journal is run again while any of its steps fails.
	undoPasses = 3
	// lxdPatience is how long an undo waits for LXD. What it misses is left to repair.
	lxdPatience = 15 * time.Second
)

// Guard undoes the caller's change unless it is committed in time. It needs neither the engine's lock nor LXD.
func (e *Engine) Guard(ctx context.Context, caller int) error {
	verdict, err := e.Store.Watch(ctx, caller)
	if verdict == txn.Settled {
		return err
	}
	why := state.Undone{Reason: "the change was interrupted"}
	if verdict == txn.Overdue {
		why.Reason = "the change was not committed within rollback-timeout"
	}
	return errors.Join(err, e.undo(context.WithoutCancel(ctx), why, always))
}

// undo runs the journal of the open change, if there is one.
func (e *Engine) undo(ctx context.Context, why state.Undone, asks asksLXD) error {
	unlock, err := e.Store.LockUndo(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	journal, err := e.Store.Claim()
	if journal == nil {
		return err
	}
	boot, err := bootID()
	if err != nil {
		return err
	}
	steps := slices.DeleteFunc(slices.Clone(journal.Undo), func(step plan.Step) bool {
		// A reboot has undone the rest, and repair sees to LXD once that may be asked.
		return boot != journal.BootID && !plan.Lasting(step) || plan.InLXD(step) && !asks(state.State{Config: journal.Config})
	})
	ctx = context.WithoutCancel(ctx) // half an undo is worse than a slow exit
	onHost := slices.DeleteFunc(slices.Clone(steps), plan.InLXD)
	for range undoPasses {
		if err = e.undoPass(ctx, onHost); err == nil {
			break
		}
	}
	// LXD comes last, so that it can't hold up the way back to the host.
	asking, cancel := context.WithTimeout(ctx, lxdPatience)
	defer cancel()
	_ = e.undoPass(asking, slices.DeleteFunc(steps, func(step plan.Step) bool { return !plan.InLXD(step) }))
	why.Config, why.Hold = journal.Config, why.Hold || journal.Guard != nil
	if boot != journal.BootID {
		why.Reason = "the host rebooted before the change was committed"
	}
	if err != nil {
		why.Reason += "; " + strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	if err != nil {
		// The next boot is built from these files, so their undo stays until it works.
		journal.Undo = slices.DeleteFunc(journal.Undo, func(step plan.Step) bool { _, is := step.(plan.WriteFile); return !is })
		if e.undoPass(ctx, journal.Undo) != nil {
			why.Unfinished = true
			return errors.Join(err, e.record(why), e.Store.Postpone(*journal))
		}
	}
	return errors.Join(err, e.record(why), e.Store.Release(*journal))
}

// undoPass lets no step that fails hold up another.
func (e *Engine) undoPass(ctx context.Context, steps []plan.Step) error {
	var errs []error
	for _, step := range steps {
		if err := e.run(ctx, step, true); err != nil && !plan.Optional(step) {
			errs = append(errs, fmt.Errorf("could not undo: %w", err))
		}
	}
	return errors.Join(errs...)
}

func (e *Engine) record(why state.Undone) error {
	why.At = time.Now().UTC().Truncate(time.Second)
	return e.Store.NoteUndone(why)
}
