package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"strconv"

	"lxd-hostnet/tests/agent/charmfile"
)

// ActionResult is the outcome of an action that ran.
type ActionResult struct {
	Failed  bool
	Message string
	// Results are keyed by dotted path. They include "return-code", and
	// "stdout" and "stderr" if the action printed anything.
	Results map[string]string
	// Logs are the messages of action-log.
	Logs []string
}

// actionState is what the action tools read and write.
type actionState struct {
	id      string
	params  map[string]any
	results map[string]any
	outcome ActionResult
}

// RunAction is "juju run UNIT NAME ARGS": each argument is key=value, with the
// value read as YAML unless "--string-args" is among them. An action that ran
// and failed is no error. Actions run even while the unit is in error.
func (u *Unit) RunAction(ctx context.Context, name string, args ...string) (ActionResult, error) {
	result, err := u.runAction(ctx, name, args)
	if err != nil {
		return result, fmt.Errorf("%s: action %s: %w", u.name, name, err)
	}
	return result, u.model.Settle(ctx)
}

func (u *Unit) runAction(ctx context.Context, name string, args []string) (ActionResult, error) {
	m := u.model
	action, err := u.lookUpAction(name)
	if err != nil {
		return ActionResult{}, err
	}
	params, err := action.Params(args, m.options.Version.is36())
	if err != nil {
		return ActionResult{}, err
	}
	if !action.Parallel {
		if err := u.machine.lock.acquire(ctx); err != nil {
			return ActionResult{}, err
		}
		defer u.machine.lock.release()
	}
	link, err := u.connect(ctx)
	if err != nil {
		return ActionResult{}, err
	}
	defer link.close()

	var r *run
	m.locked(func() {
		r = u.newRunLocked(link, hook{name: name}, &actionState{id: rand.Text(), params: params, results: map[string]any{}})
	})
	err = r.execute(ctx)
	result := r.actionResult(err)
	if errors.Is(err, ErrTimeout) || ctx.Err() != nil || errors.Is(err, ErrNoController) && !link.wasCut() {
		return result, err
	}
	if r.killed {
		return result, nil
	}
	return result, u.watchAddresses(ctx)
}

func (u *Unit) lookUpAction(name string) (charmfile.Action, error) {
	u.model.mu.Lock()
	defer u.model.mu.Unlock()
	if u.gone || u.charm == nil || u.model.closed {
		return charmfile.Action{}, errors.New("the unit is not installed")
	}
	action, found := u.charm.Action(name)
	if !found {
		return action, errors.New("the charm defines no such action")
	}
	return action, nil
}

func (r *run) actionResult(failure error) ActionResult {
	result := r.action.outcome
	result.Results = map[string]string{}
	flatten(result.Results, "", r.action.results)
	for key, output := range map[string]string{"stdout": r.stdout, "stderr": r.stderr} {
		if output != "" {
			result.Results[key] = output
		}
	}
	code := 0
	if failure != nil {
		result.Failed, result.Message, code = true, failure.Error(), -1
	}
	if exit, ok := errors.AsType[*exec.ExitError](failure); ok {
		code = exit.ExitCode()
	}
	result.Results["return-code"] = strconv.Itoa(code)
	return result
}

func flatten(into map[string]string, prefix string, nested map[string]any) {
	for key, value := range nested {
		if child, isMap := value.(map[string]any); isMap {
			flatten(into, prefix+key+".", child)
		} else {
			into[prefix+key] = fmt.Sprint(value)
		}
	}
}
