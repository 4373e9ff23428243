package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// maxRounds ends a Settle in which hooks keep causing hooks.
const maxRounds = 2000

// ErrTimeout means that a hook or action outlasted Options.HookTimeout.
var ErrTimeout = errors.New("timed out")

// HookError is a hook failure that the caller did not ask for.
type HookError struct {
	Unit, Hook string
	// Output is what the hook printed.
	Output string
	Err    error
}

// Error implements error.
func (e *HookError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%s: hook %s failed: %v\n%s", e.Unit, e.Hook, e.Err, e.Output))
}

// Unwrap returns the cause, such as ErrTimeout or ErrNoController.
func (e *HookError) Unwrap() error { return e.Err }

// turn is a unit's next hook.
type turn struct {
	unit *Unit
	hook hook
}

// Settle runs hooks until none is due. A unit in error stays so until Retry. A
// unit that can't reach a controller that was not cut yields ErrNoController,
// and catches up in a later call.
func (m *Model) Settle(ctx context.Context) error {
	if err := m.settling.acquire(ctx); err != nil {
		return err
	}
	defer m.settling.release()
	var failures []error
	stalled := map[*Unit]bool{}
	for range maxRounds {
		turns := m.nextTurns(stalled)
		if len(turns) == 0 {
			return errors.Join(failures...)
		}
		results := make([]error, len(turns))
		var running sync.WaitGroup
		for i, t := range turns {
			running.Go(func() { results[i] = t.unit.runHook(ctx, t.hook) })
		}
		running.Wait()
		for i, err := range results {
			if err != nil {
				failures, stalled[turns[i].unit] = append(failures, err), true
			}
		}
		if ctx.Err() != nil {
			return errors.Join(append(failures, ctx.Err())...)
		}
	}
	return errors.Join(append(failures, fmt.Errorf("the model is not idle after %d hooks", maxRounds))...)
}

// nextTurns draws one hook, or with Options.Parallel one for each machine.
func (m *Model) nextTurns(stalled map[*Unit]bool) []turn {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed || m.holds > 0 || m.controller.stopped() {
		return nil
	}
	var turns []turn
	for _, i := range m.random.Perm(len(m.units)) {
		u := m.units[i]
		busy := slices.ContainsFunc(turns, func(t turn) bool { return !m.options.Parallel || t.unit.machine == u.machine })
		if due := u.dueLocked(); due != nil && !busy && !stalled[u] {
			turns = append(turns, turn{u, due[m.random.IntN(len(due))]})
		}
	}
	return turns
}

// runHook takes one turn, and returns only failures that nobody asked for.
func (u *Unit) runHook(ctx context.Context, h hook) error {
	m := u.model
	if err := u.machine.lock.acquire(ctx); err != nil {
		return err
	}
	defer u.machine.lock.release()
	link, err := u.connect(ctx)
	if err != nil {
		if m.controller.stopped() {
			return nil
		}
		return fmt.Errorf("%s can't run %s: %w", u.name, h.name, err)
	}
	defer link.close()
	if err := u.unpackFor(ctx, h); err != nil {
		return err
	}

	var r *run
	var record func()
	m.locked(func() {
		if !u.gone {
			u.unfinished, u.history = &h, append(u.history, h.name)
			record = u.beginLocked(h)
			r = u.newRunLocked(link, h, nil)
		}
	})
	if r == nil {
		return nil
	}
	if err := r.execute(ctx); err != nil {
		return u.hookFailed(r, err)
	}
	m.locked(func() {
		u.unfinished = nil
		record()
		u.app.reviewLeaderLocked(len(m.runs) == 0)
	})
	if h.name == remove && !h.requested {
		return u.deleteFiles(ctx)
	}
	return u.watchAddresses(ctx)
}

// connect opens the agent's link, and learns the unit's address from it.
func (u *Unit) connect(ctx context.Context) (*link, error) {
	link, err := u.model.controller.connect(ctx, u.machine.host, u.model.options.LinkTimeout)
	if err != nil {
		return nil, err
	}
	u.model.locked(func() { u.address = link.source() })
	if err := u.watchAddresses(ctx); err != nil {
		link.close()
		return nil, err
	}
	return link, nil
}

// watchAddresses makes config-changed due when the host's addresses have
// changed, or have moved to another link. Those on lxdbr0 wake no hook.
func (u *Unit) watchAddresses(ctx context.Context) error {
	addresses, err := readAddresses(ctx, u.machine.host)
	if err != nil {
		return err
	}
	u.model.locked(func() {
		if !slices.Equal(watched(addresses), watched(u.addresses)) {
			u.seenConfig = nil
		}
		u.addresses = addresses
	})
	return nil
}

func watched(addresses []hostAddress) []hostAddress {
	return slices.DeleteFunc(slices.Clone(addresses), func(a hostAddress) bool { return a.link == "lxdbr0" })
}

// unpackFor puts the application's charm on the host, if the hook calls for it.
func (u *Unit) unpackFor(ctx context.Context, h hook) error {
	u.model.mu.Lock()
	charm := u.app.charm
	needed := (h.name == install || h.name == upgradeCharm) && u.unfinished == nil && !u.gone
	u.model.mu.Unlock()
	if !needed {
		return nil
	}
	if err := u.installFiles(ctx, charm); err != nil {
		return err
	}
	u.model.locked(func() { u.charm = charm })
	return nil
}

func (u *Unit) hookFailed(r *run, cause error) error {
	u.model.mu.Lock()
	defer u.model.mu.Unlock()
	u.traceLocked("%s failed: %v", r.name, cause)
	// An agent that lost its link retries as soon as it is back.
	lostLink := errors.Is(cause, ErrNoController)
	u.inError = !lostLink
	switch {
	case r.killed, lostLink && r.link.wasCut():
		return nil
	case u.expectedFailures[r.name] > 0:
		u.expectedFailures[r.name]--
		return nil
	}
	return &HookError{Unit: u.name, Hook: r.name, Output: r.stdout + r.stderr, Err: cause}
}
