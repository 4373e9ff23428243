package lxd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	client "github.com/canonical/lxd/client"
	"github.com/canonical/lxd/shared/api"

	"lxd-hostnet/src/spec"
)

// tasksOn gives LXD's description of each thing that it is doing to an instance.
func tasksOn(server client.InstanceServer, ref spec.Ref) (tasks []string, err error) {
	operations, err := server.GetOperations()
	for _, o := range operations {
		concerned := slices.ContainsFunc(instancesIn(o.Resources["instances"]), func(other spec.Ref) bool { return other.Name == ref.Name })
		if concerned && o.Class == api.OperationClassTask && !o.StatusCode.IsFinal() && o.Description != "Executing command" {
			tasks = append(tasks, o.Description)
		}
	}
	return tasks, err
}

// checkNotRestarting refuses an edit that LXD would not. It turns one away during a start or stop, but lets it
// take over the lock of a restart or restore, which then fails and leaves the instance stopped.
func checkNotRestarting(server client.InstanceServer, ref spec.Ref) error {
	tasks, _ := tasksOn(server, ref) // one silent cluster member fails the list, and must not stop all edits
	if slices.Contains(tasks, "Restarting instance") || slices.Contains(tasks, "Restoring snapshot") {
		return errors.New("LXD is restarting it")
	}
	return nil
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
