package engine

import (
	"context"
	"errors"
	"fmt"

	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// MoveInstances moves the named instances, or all, to the mode's network, and then removes a network that this leaves unused.
func (e *Engine) MoveInstances(ctx context.Context, names []spec.Ref, force bool) (plan.Outcome, error) {
	return e.locked(ctx, always, func(unfinished error) (plan.Outcome, error) {
		o, err := e.Preview(ctx, state.Keep)
		if err == nil && o.Facts.LXD == nil {
			err = fmt.Errorf("LXD does not answer: %w", o.Facts.LXDError)
		}
		if err = errors.Join(err, unfinished); err != nil {
			return o, err
		}
		var steps []plan.Step
		var left []string
		if steps, left, err = o.Plan.Moves(names, force); err != nil {
			return o, err
		}
		for _, step := range steps {
			if err := e.run(ctx, step, false); err != nil {
				return o, err
			}
		}
		o, err = e.apply(ctx, state.Sweep, e.Permit, nil)
		o.Done, o.Notes = append(steps, o.Done...), left
		return o, err
	})
}
