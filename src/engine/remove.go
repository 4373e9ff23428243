package engine

import (
	"context"
	"errors"

	"lxd-hostnet/src/plan"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/state"
)

// Remove applies an edit that gives the host back. A network that instances still use stays, and so does its filter.
func (e *Engine) Remove(ctx context.Context, edit state.Edit) (plan.Outcome, error) {
	return e.locked(ctx, always, func(unfinished error) (plan.Outcome, error) {
		o, err := e.Preview(ctx, edit)
		if err != nil {
			return o, err
		}
		wanted := o.State
		if wanted.Config.Idle() && len(o.Plan.Staying) > 0 {
			wanted.Config = o.Committed.Config.Guarding()
		}
		if wanted.Config.Idle() && errors.Is(o.Facts.LXDError, facts.ErrNoLXD) {
			wanted.Memory.LXD, wanted.Memory.BootID = nil, "" // what an uninstalled LXD held has gone with it
		}
		if o, err = e.apply(ctx, func(state.State) (state.State, error) { return wanted, nil }, nil, unfinished); err != nil {
			return o, err
		}
		return o, o.Leftovers()
	})
}
