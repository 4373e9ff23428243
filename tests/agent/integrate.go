package agent

import (
	"context"
	"fmt"

	"lxd-hostnet/tests/agent/charmfile"
)

// Integrate is "juju integrate" with another subordinate, such as a collector
// of metrics, that has a unit beside each of a's. Those units run no hooks.
func (a *Application) Integrate(ctx context.Context, endpoint, subordinate string) error {
	return a.model.change(ctx, func() error {
		switch {
		case !a.charm.Subordinate || a.charm.Endpoints[endpoint].Role != charmfile.Provides:
			return fmt.Errorf("%s is not a subordinate that provides %q", a.name, endpoint)
		case subordinate == a.name || a.relationLocked(endpoint, subordinate) != nil:
			return fmt.Errorf("%s:%s can't be related to %s again", a.name, endpoint, subordinate)
		}
		a.relateLocked(endpoint, subordinate)
		a.relationLocked(endpoint, subordinate).beside = true
		return nil
	})
}

// RemoveRelation is "juju remove-relation", for one that Integrate made.
func (a *Application) RemoveRelation(ctx context.Context, endpoint, subordinate string) error {
	return a.model.change(ctx, func() error {
		r := a.relationLocked(endpoint, subordinate)
		if r == nil || !r.beside {
			return fmt.Errorf("%s:%s is not integrated with %s", a.name, endpoint, subordinate)
		}
		r.removed = true
		return nil
	})
}
