package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
)

// run is one execution of dispatch, with the writes that it has buffered.
type run struct {
	unit *Unit
	link *link
	// name is the hook's or the action's.
	name string
	hook hook
	// action is nil in a hook.
	action    *actionState
	contextID string
	env       []string
	config    map[string]any

	ports portChanges
	// showPendingPorts varies, because Juju's code and its help disagree.
	showPendingPorts bool
	writes           map[*bag]map[string]string

	companion func(context.Context)
	// killRequests takes a request to kill; ended closes once the process is gone.
	killRequests   chan struct{}
	ended          chan struct{}
	killed         bool
	stdout, stderr string
}

func (u *Unit) newRunLocked(link *link, h hook, action *actionState) *run {
	m := u.model
	r := &run{
		unit: u, link: link, name: h.name, hook: h, action: action, contextID: u.tag() + "-" + rand.Text(),
		config: u.app.configLocked(u.charm), showPendingPorts: m.oneInLocked(2),
		writes: map[*bag]map[string]string{}, companion: u.companions[h.name],
		killRequests: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	r.env = r.environmentLocked()
	delete(u.companions, h.name)
	m.runs[r] = true
	u.traceLocked("%s", strings.TrimSpace(r.dispatchPath()+" "+h.remoteUnit))
	return r
}

// execute runs dispatch, and commits its writes if it exits 0 and the
// controller can still be told.
func (r *run) execute(ctx context.Context) error {
	m := r.unit.model
	companionCtx, endCompanion := context.WithCancel(ctx)
	var companion sync.WaitGroup
	if r.companion != nil {
		companion.Go(func() { r.companion(companionCtx) })
	}
	err := r.dispatch(ctx)
	m.locked(func() { delete(m.runs, r) })
	close(r.ended)
	endCompanion()
	companion.Wait()

	if !errors.Is(err, errKilled) && ctx.Err() == nil {
		err = errors.Join(err, r.link.ping())
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r.logOutputLocked()
	if r.killed {
		return errKilled
	}
	if err != nil {
		return err
	}
	return r.commitLocked()
}

func (r *run) logOutputLocked() {
	for line := range strings.Lines(r.stdout) {
		r.unit.logLocked("DEBUG", strings.TrimSuffix(line, "\n"))
	}
	for line := range strings.Lines(r.stderr) {
		r.unit.logLocked("WARNING", strings.TrimSuffix(line, "\n"))
	}
}

// commitLocked applies all buffered writes, or none.
func (r *run) commitLocked() error {
	u := r.unit
	for b, changes := range r.writes {
		if size := sizeOf(b.merged(changes)); size > maxSettings {
			return fmt.Errorf("relation data of %d bytes exceeds the limit of %d", size, maxSettings)
		}
	}
	for b, changes := range r.writes {
		b.write(changes)
	}
	// A leader can't count on being woken by its own application data.
	for _, relation := range u.relationsLocked() {
		own := relation.bags[u.app.name]
		if relation.isPeer() && r.writes[own] != nil && !u.model.surpriseLocked(2) {
			u.views[relation].seenApp = own.revision
		}
	}
	u.ports = u.ports.after(r.ports)
	return nil
}

// killRuns kills the chosen runs and waits until they have ended.
func (m *Model) killRuns(chosen func(*run) bool) error {
	var victims []*run
	m.locked(func() {
		for r := range m.runs {
			if chosen(r) {
				victims = append(victims, r)
				if !r.killed {
					r.killed = true
					r.killRequests <- struct{}{}
				}
			}
		}
	})
	ctx, cancel := context.WithTimeout(context.Background(), 2*choreTimeout)
	defer cancel()
	for _, r := range victims {
		select {
		case <-r.ended:
		case <-ctx.Done():
			return fmt.Errorf("%s of %s outlived SIGKILL", r.name, r.unit.name)
		}
	}
	return nil
}
