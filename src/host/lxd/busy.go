package lxd

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	client "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared/api"

	"lxd-hostnet/src/spec"
)

// tasksOn returns what LXD is doing to any of these instances.
func tasksOn(server client.InstanceServer, instances ...spec.Ref) (tasks []api.Operation, err error) {
	names := map[string][]string{}
	for _, ref := range instances {
		names[ref.Project] = append(names[ref.Project], ref.Name)
	}
	for project := range names {
		operations, err := recentOperations(server.UseProject(project))
		if err != nil {
			return nil, err
		}
		for _, o := range operations {
			if concerns(o, names[project]...) && o.Class == api.OperationClassTask && !o.StatusCode.IsFinal() && o.Description != executing {
				tasks = append(tasks, o)
			}
		}
	}
	return tasks, nil
}

// yieldToRestarts comes before a write that touches these instances. LXD turns one away during a start or stop, but lets it
// take over the lock of a restart or restore, which then fails and leaves the instance stopped.
// After a wait, the error is the one that has retryStale read again.
func yieldToRestarts(server client.InstanceServer, instances ...spec.Ref) (stale error) {
	const longest = 8 * time.Second
	for start := time.Now(); ; time.Sleep(200 * time.Millisecond) {
		tasks, _ := tasksOn(server, instances...) // one silent cluster member fails the list, and must not stop all edits
		at := slices.IndexFunc(tasks, func(o api.Operation) bool {
			return o.Description == restarting || o.Description == restoring
		})
		if at < 0 {
			return stale
		}
		name := instanceNames(tasks[at])[0]
		if time.Since(start) > longest {
			return fmt.Errorf("LXD is restarting %s; try again when it has", name)
		}
		stale = api.StatusErrorf(http.StatusPreconditionFailed, "%s keeps restarting", name)
	}
}

// awaitRest waits while LXD starts, stops or changes an instance: an edit would make that fail.
// Its devices start after the instance does, so one that looks dead just then is also waited for.
func (dial Dialer) awaitRest(ctx context.Context, ref spec.Ref, looksDead bool) (waited bool, err error) {
	const justStarted, longest = 3 * time.Second, 10 * time.Second
	err = dial.talk(ctx, func(_ context.Context, server client.InstanceServer) error {
		server = server.UseProject(ref.Project)
		for start := time.Now(); time.Since(start) < longest; time.Sleep(100 * time.Millisecond) {
			tasks, err := tasksOn(server, ref)
			if err != nil {
				return err
			}
			instance, _, err := server.GetInstance(ref.Name)
			if err != nil {
				return err
			}
			if len(tasks) == 0 && (!looksDead || time.Since(instance.LastUsedAt).Abs() > justStarted) {
				return nil
			}
			waited = true
		}
		return fmt.Errorf("LXD is busy with the instance %s", ref)
	})
	if isGone(err) {
		return true, nil
	}
	return waited, err
}
