package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/state"
)

// recoverChange finishes or undoes a change whose process died.
func (e *Engine) recoverChange(ctx context.Context, asks asksLXD) error {
	if err := e.Store.Tidy(); err != nil {
		return err
	}
	return e.undo(ctx, state.Undone{Reason: "the change was interrupted"}, asks)
}

// undo runs the journal of the open change, if there is one. A step that fails holds up no other.
func (e *Engine) undo(ctx context.Context, why state.Undone, asks asksLXD) error {
	journal, err := e.Store.Claim()
	if journal == nil {
		return err
	}
	boot, err := bootID()
	if err != nil {
		return err
	}
	var errs []error
	steps := journal.Undo
	journal.Undo = nil
	for _, step := range steps {
		if !plan.InLXD(step) && boot != journal.BootID {
			continue // the reboot has undone it
		}
		// Repair sees to an optional step, so one that can't run now is dropped.
		if plan.InLXD(step) && !asks(state.State{Config: journal.Config}) {
			continue
		}
		if err := e.run(ctx, step, true); err != nil && !plan.Optional(step) && !errors.Is(err, facts.ErrNoLXD) {
			errs = append(errs, fmt.Errorf("could not undo: %w", err))
		}
	}
	why.Config, why.At = journal.Config, time.Now().UTC().Truncate(time.Second)
	return errors.Join(append(errs, e.Store.Release(*journal), e.record(why))...)
}

func (e *Engine) record(why state.Undone) error {
	current, err := e.State()
	if err != nil {
		return err
	}
	current.Undone = &why
	return e.Store.Save(current)
}
