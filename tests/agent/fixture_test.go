package agent_test

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"lxd-hostnet/tests/agent"
)

// localHost runs shell charms as plain processes that talk over loopback. The
// real charm must never run on one: it would change this machine's network.
type localHost struct {
	unplugged atomic.Bool
	// number gives each one a host name of its own.
	number atomic.Int64
}

var localHosts atomic.Int64

func (h *localHost) Command(ctx context.Context, argv ...string) *exec.Cmd {
	if slices.Contains(argv, "uname -n") {
		h.number.CompareAndSwap(0, localHosts.Add(1))
		argv = []string{"echo", fmt.Sprint("local", h.number.Load())}
	}
	return exec.CommandContext(ctx, argv[0], argv[1:]...)
}

func (h *localHost) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if h.unplugged.Load() {
		return nil, errors.New("unplugged")
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

func (*localHost) Listen(network, address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(context.Background(), network, address)
}

const (
	metadata = `{name: tiny, summary: s, description: d, subordinate: true,
  requires: {juju-info: {interface: juju-info, scope: container}}, peers: {peers: tiny}, provides: {watched: tiny_watch}}`
	manifest = `bases: [{name: ubuntu, channel: "24.04", architectures: [amd64, arm64]}]`
	config   = `options:
  word: {type: string, default: "off"}
  count: {type: int, default: 1}
  flag: {type: boolean}`
	actions = `
exec: {params: {script: {type: string}}, additionalProperties: false}
peek: {parallel: true}
typed: {params: {name: {type: string}, port: {type: integer, default: 80}}, required: [name]}`
)

// packCharm makes a charm whose dispatch runs a shell script. In the script,
// $event is the hook's or action's name and $notes a folder that outlives the
// charm. The action "exec" runs its parameter instead.
func packCharm(t *testing.T, notes, script string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tiny.charm")
	file, err := os.Create(path)
	require.NoError(t, err)
	archive := zip.NewWriter(file)
	dispatch := "#!/bin/sh\nevent=${JUJU_DISPATCH_PATH#*/} notes='" + notes + "'\n" +
		`if [ "$event" = exec ]; then eval "$(action-get script)"; exit; fi` + "\n" + script
	for name, content := range map[string]string{
		"metadata.yaml": metadata, "manifest.yaml": manifest, "config.yaml": config, "actions.yaml": actions,
		"dispatch": dispatch, "bin/plain": "", "hooks/start": "",
	} {
		header := &zip.FileHeader{Name: name}
		header.SetMode(0o644)
		if name == "dispatch" {
			header.SetMode(0o755)
		}
		member, err := archive.CreateHeader(header)
		require.NoError(t, err)
		_, err = member.Write([]byte(content))
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(archive.Close(), file.Close()))
	return path
}

// fixture is a model with one application of a shell charm.
type fixture struct {
	t     *testing.T
	model *agent.Model
	app   *agent.Application
	notes string
}

var calm = agent.Options{Calm: true, Version: agent.Juju40}

func deploy(t *testing.T, options agent.Options, script string) *fixture {
	t.Helper()
	options.Controller, options.ControllerAddress, options.DataDir = &localHost{}, "127.0.0.1:0", t.TempDir()
	options.Log = t.Output()
	model, err := agent.NewModel(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	notes := t.TempDir()
	app, err := model.Deploy(packCharm(t, notes, script), "tiny", nil)
	require.NoError(t, err)
	return &fixture{t, model, app, notes}
}

func (f *fixture) addUnit(options ...agent.UnitOption) *agent.Unit {
	f.t.Helper()
	unit, err := f.app.AddUnit(f.t.Context(), &localHost{}, options...)
	require.NoError(f.t, err)
	return unit
}

// addUnits adds units, each on its own machine, before any hook runs.
func (f *fixture) addUnits(count int) (units []*agent.Unit) {
	f.t.Helper()
	require.NoError(f.t, f.model.Together(f.t.Context(), func() error {
		for range count {
			units = append(units, f.addUnit())
		}
		return nil
	}))
	return units
}

func (f *fixture) set(option, value string) {
	f.t.Helper()
	require.NoError(f.t, f.app.SetConfig(f.t.Context(), map[string]string{option: value}))
}

func (f *fixture) exec(unit *agent.Unit, script string) agent.ActionResult {
	f.t.Helper()
	result, err := unit.RunAction(f.t.Context(), "exec", "--string-args", "script="+script)
	require.NoError(f.t, err)
	return result
}

// output runs a script that must succeed, and returns what it printed.
func (f *fixture) output(unit *agent.Unit, script string) string {
	f.t.Helper()
	result := f.exec(unit, "set -e; "+script)
	require.False(f.t, result.Failed, "%s: %v", script, result)
	return strings.TrimSpace(result.Results["stdout"])
}

// refuses checks that a script ends with a tool's error.
func (f *fixture) refuses(unit *agent.Unit, script, code, message string) {
	f.t.Helper()
	results := f.exec(unit, script).Results
	require.Equal(f.t, code, results["return-code"], script)
	require.Regexp(f.t, "^ERROR .*"+message, results["stderr"], script)
}

func (f *fixture) note(name string) string {
	content, _ := os.ReadFile(filepath.Join(f.notes, name))
	return strings.TrimSpace(string(content))
}

func (f *fixture) writeNote(name string) {
	if err := os.WriteFile(filepath.Join(f.notes, name), []byte("written"), 0o600); err != nil {
		f.t.Error(err)
	}
}

func (f *fixture) awaitNote(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for f.note(name) == "" {
		if ctx.Err() != nil {
			f.t.Errorf("the charm never wrote %s", name)
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// hooksDuring returns the hooks that a unit started while do ran.
func hooksDuring(unit *agent.Unit, do func()) []string {
	before := len(unit.History())
	do()
	return unit.History()[before:]
}
