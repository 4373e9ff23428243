package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"lxd-hostnet/src/plan"
)

// format is the value of --format.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

func (f *format) String() string { return string(*f) }
func (*format) Type() string     { return "FORMAT" }

func (f *format) Set(text string) error {
	chosen := format(strings.ToLower(text))
	if chosen != formatText && chosen != formatJSON {
		return errors.New("write text or json")
	}
	*f = chosen
	return nil
}

// print writes a result in the chosen format.
func (a *app) print(result fmt.Stringer) error {
	if a.format == formatText {
		_, err := fmt.Fprint(a.stdout, result)
		return err
	}
	encoder := json.NewEncoder(a.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// message is a result that is only words.
type message struct {
	Text string `json:"message"`
}

func (m message) String() string { return m.Text + "\n" }

// failure is an error as a result, for scripts that read only standard output.
type failure struct {
	Error string `json:"error"`
	Code  int    `json:"exit-code"`
}

func (f failure) String() string { return f.Error + "\n" }

func (a *app) printError(err error) {
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(a.stderr, "hostnet:", line)
	}
	if a.format == formatJSON {
		_ = a.print(failure{err.Error(), exitCode(err)}) // there is nowhere left to report to
	}
}

// showProgress prints each step before it runs, unless the output is for a script.
func (a *app) showProgress() {
	if a.format != formatText {
		return
	}
	a.engine.Progress = func(step plan.Step, undoing bool) {
		if undoing {
			fmt.Fprintln(a.stdout, "- undo:", step)
		} else {
			fmt.Fprintln(a.stdout, "-", step)
		}
	}
}
