package rig

import (
	"context"
	"hash/fnv"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/agent"
	"lxd-hostnet/tools/binary"
	"lxd-hostnet/tools/packcharm/charmpack"
)

var charms sync.Map // of versions to functions that pack them once

// Charm packs the real charm, for this architecture, and returns its path.
func Charm(t testing.TB, version string) string {
	t.Helper()
	path := filepath.Join(scratch, version+".charm")
	pack, _ := charms.LoadOrStore(version, sync.OnceValue(func() error {
		return charmpack.Pack(context.Background(), charmpack.Options{Root: testedRoot(), Version: version, Output: path, Architectures: []string{binary.Native()}})
	}))
	require.NoError(t, pack.(func() error)())
	return path
}

// NewModel starts a stand-in Juju model. Unless options say otherwise, its controller is on the
// router, and the test's name decides the order of hooks and the version of Juju.
func NewModel(t testing.TB, options agent.Options) *agent.Model {
	t.Helper()
	name := fnv.New64a()
	_, _ = name.Write([]byte(t.Name()))
	options.Seed = name.Sum64()
	if options.Version == "" {
		options.Version = []agent.Version{agent.Juju36, agent.Juju40}[options.Seed>>8%2]
	}
	if options.Controller == nil {
		options.Controller = Lab(t).Node("router")
	}
	model, err := agent.NewModel(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = model.Close() })
	return model
}

// Unit is a unit of the charm, with helpers that fail the test.
type Unit struct {
	*agent.Unit
	App *agent.Application
	t   testing.TB
}

// Deploy deploys the charm as an application, with one unit on host.
func Deploy(model *agent.Model, name string, host *Machine, config map[string]string, options ...agent.UnitOption) Unit {
	t := host.t
	t.Helper()
	app, err := model.Deploy(Charm(t, "1.0.0"), name, config)
	require.NoError(t, err)
	return AddUnit(app, host, options...)
}

// AddUnit adds a unit on host.
func AddUnit(app *agent.Application, host *Machine, options ...agent.UnitOption) Unit {
	t := host.t
	t.Helper()
	unit, err := app.AddUnit(t.Context(), host.Node, options...)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%s is %s; hooks %v; log:\n%s", unit.Name(), unit.Status(), unit.History(), strings.Join(unit.Logs(), "\n"))
		}
	})
	return Unit{unit, app, t}
}

// Configure is `juju config`.
func (u Unit) Configure(config map[string]string) {
	u.t.Helper()
	require.NoError(u.t, u.App.SetConfig(u.t.Context(), config))
}

// Act runs an action that must succeed, and returns its results.
func (u Unit) Act(name string, args ...string) map[string]string {
	u.t.Helper()
	result, err := u.RunAction(u.t.Context(), name, args...)
	require.NoError(u.t, err)
	require.False(u.t, result.Failed, result.Message)
	return result.Results
}

// Is checks the unit's status, and that its message holds each of says.
func (u Unit) Is(state string, says ...string) {
	u.t.Helper()
	status := u.Status().String()
	require.True(u.t, strings.HasPrefix(status, state), "want %s, got %s", state, status)
	for _, words := range says {
		require.Contains(u.t, status, words)
	}
}

// Refreshed runs update-status.
func (u Unit) Refreshed() Unit {
	u.t.Helper()
	require.NoError(u.t, u.UpdateStatus(u.t.Context()))
	return u
}
