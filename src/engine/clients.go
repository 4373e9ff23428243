package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/host/file"
	"lxd-hostnet/src/internal/amend"
	"lxd-hostnet/src/internal/wait"
	"lxd-hostnet/src/plan"
	"lxd-hostnet/src/spec"
	"lxd-hostnet/src/state"
)

// In a cluster without the charm, the member that invites or revokes puts its VPN clients in its note, and the others take them over.

const (
	// membersTimeout is how long other members get to hear of something, and to answer.
	membersTimeout = 30 * time.Second
	membersPoll    = 250 * time.Millisecond
)

var errUnattended = errors.New("this host's links must change first; run `hostnet apply`")

// FollowClients takes over the newest list that an outcome shows, if that is another member's, into the config and its file.
func (e *Engine) FollowClients(ctx context.Context, seen plan.Outcome) error {
	list, found := seen.NewerClients()
	if !found {
		return nil
	}
	clients, err := spec.ParseVPNClients(list.Clients)
	if err != nil {
		return fmt.Errorf("another member's list of clients is ignored: %w", err)
	}
	change := amend.SetClients(clients)
	follower := &Engine{
		Host: e.Host, Store: e.Store, Safeguards: e.Safeguards, Progress: e.Progress, Author: Author{Who: "another member"},
		Permit: func(plan.Outcome) error { return errUnattended },
	}
	_, err = follower.Apply(ctx, func(s state.State) (state.State, error) {
		if !list.Supersedes(s.SharedClients) {
			return s, nil
		}
		return state.Reconfigure(change.Apply)(s)
	})
	if err != nil {
		return fmt.Errorf("take over another member's VPN clients: %w", err)
	}
	fileErr := e.editFile(ctx, change)
	_, err = e.Amend(ctx, func(s state.State) state.State {
		if list.Supersedes(s.SharedClients) {
			s.SharedClients = list
		}
		return s
	})
	return errors.Join(err, fileErr)
}

// editFile keeps the next plain apply from taking a change back.
func (e *Engine) editFile(ctx context.Context, change amend.Change) error {
	if _, err := os.Stat(state.DefaultFile); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	unlock, err := e.Store.LockFile(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	text, err := os.ReadFile(state.DefaultFile)
	if err != nil {
		return err
	}
	edited, err := change.ApplyToFile(text)
	if err != nil {
		return fmt.Errorf("%s can't take the cluster's VPN clients: %w", state.DefaultFile, err)
	}
	return file.Rewrite(state.DefaultFile, edited.Text)
}

// ShareClients publishes this host's VPN clients, and waits until the members that are online have taken them over, or for long enough.
func (e *Engine) ShareClients(ctx context.Context, applied plan.Outcome) (plan.Outcome, error) {
	newest, _ := applied.NewerClients()
	_, err := e.Amend(ctx, func(s state.State) state.State {
		s.SharedClients = facts.ClientList{Serial: max(newest.Serial, s.SharedClients.Serial) + 1, Clients: applied.State.Config.Spec.Values()[spec.VPNClients]}
		return s
	})
	if err != nil {
		return applied, err
	}
	return e.AwaitMembers(ctx, func(o plan.Outcome) bool { online, _ := o.MembersLackingClients(); return len(online) == 0 })
}

// AwaitMembers repairs until the outcome is as wanted, or for long enough, and returns the last.
func (e *Engine) AwaitMembers(ctx context.Context, done func(plan.Outcome) bool) (o plan.Outcome, err error) {
	waiting, cancel := context.WithTimeout(ctx, membersTimeout)
	defer cancel()
	wait.Until(waiting, membersPoll, func() bool {
		o, err = e.Reconcile(ctx)
		return err != nil || done(o)
	})
	return o, err
}
