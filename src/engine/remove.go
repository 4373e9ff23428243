package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/state"
)

// Remove applies an edit that gives the host back. A network that instances still use stays, and so does its filter.
func (e *Engine) Remove(ctx context.Context, edit state.Edit) (Outcome, error) {
	return e.locked(ctx, always, func(unfinished error) (Outcome, error) {
		o, err := e.Preview(ctx, edit)
		if err != nil {
			return o, err
		}
		wanted := o.State
		if wanted.Config.Idle() && len(o.Plan.Staying) > 0 {
			wanted.Config = o.committed.Config.Guarding()
		}
		if wanted.Config.Idle() && errors.Is(o.Facts.LXDError, facts.ErrNoLXD) {
			wanted.Memory.LXD, wanted.Memory.BootID = nil, "" // what an uninstalled LXD held has gone with it
		}
		if o, err = e.apply(ctx, func(state.State) (state.State, error) { return wanted, nil }, nil, unfinished); err != nil {
			return o, err
		}
		return o, o.leftovers()
	})
}

// leftovers says what a removal should have taken away, and could not.
func (o Outcome) leftovers() error {
	if !o.State.Config.Idle() || !o.State.NeedsService() || len(o.Plan.Staying) > 0 {
		return nil
	}
	causes := append([]error{o.Facts.LXDError}, o.Failures...)
	for _, problem := range o.Plan.Problems {
		causes = append(causes, errors.New(problem.String()))
	}
	cause := cmp.Or(errors.Join(causes...), errors.New("LXD does not answer"))
	return fmt.Errorf("not all is removed: %w; run `hostnet reset` again once LXD answers and that is mended", cause)
}

// Remains says why hostnet stays on a host that it was removed from, and how to finish. It is empty if nothing stays.
func (o Outcome) Remains() string {
	if len(o.Plan.Staying) == 0 || o.State.Charm.Manages() || o.Plan.Attachment.Parent != "" {
		return ""
	}
	return strings.Join(o.Plan.Staying, "; ") + ". That network stays, with its allowlist and `from` lines, and so does hostnet. " +
		"To finish, run `hostnet move-instances`, and then `hostnet reset`."
}
