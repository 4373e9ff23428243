package doctor

import (
	"fmt"
	"slices"
	"strings"

	"lxd-hostnet/src/spec"
)

// shell spells a command. Each argument takes a %s, and stays one word, whatever is in it.
func shell(format string, args ...any) string {
	words := make([]any, len(args))
	for i, arg := range args {
		words[i] = spec.ShellWord(fmt.Sprint(arg))
	}
	return fmt.Sprintf(format, words...)
}

func onHost(commands ...string) Fix { return Fix{Where: OnHost, Commands: commands} }

func (f Fix) note(format string, args ...any) Fix {
	f.Notes = append(slices.Clone(f.Notes), fmt.Sprintf(format, args...))
	return f
}

// lxc spells a command about an instance, which takes the place of the first %s.
func lxc(instance spec.Ref, format string, args ...any) string {
	command := "lxc "
	if instance.Project != spec.DefaultProject {
		command += shell("--project %s ", instance.Project)
	}
	return command + shell(format, append([]any{instance.Name}, args...)...)
}

func (e *exam) hostnet(arguments string) string { return shell("%s ", e.Command) + arguments }

// managed runs a hostnet command that needs the service to keep it in force.
func (e *exam) managed(arguments string) Fix {
	if e.ServiceInstalled {
		return onHost(e.hostnet(arguments))
	}
	return onHost(e.hostnet("install"), e.hostnet(arguments))
}

// configure sets options, in the way of the host's owner.
func (e *exam) configure(values spec.Values) Fix {
	if charm := e.State.Charm; charm.Manages() {
		return Fix{Where: OnClient, Commands: []string{shell("juju config %s ", charm.Units[0].Application()) + values.Assignments()}}
	}
	fix := e.managed(e.apply(values))
	if e.File != nil {
		fix = fix.note("Put the same in the config file, or the next plain apply takes it back.")
	}
	return fix
}

// apply spells the arguments that change these options alone. An apply starts from the config file, so they repeat whatever is in force in spite of it.
func (e *exam) apply(values spec.Values) string {
	if file, err := spec.Parse(e.File); e.File != nil && err == nil && !e.State.Charm.Manages() {
		values = e.options.ChangedFrom(file).With(values)
	}
	arguments := "apply"
	for _, option := range spec.Options {
		if value, set := values[option.Name]; set {
			arguments += shell(" --set %s", string(option.Name)+"="+value)
		}
	}
	return arguments
}

// expose forwards one controller, or all if instance is zero, on this host alone and with sources of its own.
func (e *exam) expose(instance spec.Ref, sources string) Fix {
	if charm := e.State.Charm; charm.Manages() {
		command := shell("juju run %s expose-controller allow=%s", charm.Units[0].Name, sources)
		if !instance.IsZero() {
			command += shell(" instance=%s", instance)
		}
		return Fix{Where: OnClient, Commands: []string{command}}
	}
	if instance.IsZero() {
		return e.managed(shell("expose-controller --allow %s", sources))
	}
	return e.managed(shell("expose-controller %s --allow %s", instance, sources))
}

// rewriteForwards sets the expose option to what edit makes of its lines. It drops those that edit returns false for.
func (e *exam) rewriteForwards(edit func(*spec.Forward) (keep bool)) Fix {
	var lines []string
	for _, line := range e.options.Forwards {
		if edit(&line) {
			lines = append(lines, line.String())
		}
	}
	return e.configure(spec.Values{spec.Expose: strings.Join(lines, "; ")})
}

func (e *exam) restartLXD() Fix {
	// Stopping the snap's service would stop its instances.
	if e.SnapLXD {
		return onHost("systemctl reload-or-restart snap.lxd.daemon", "lxd waitready --timeout 60")
	}
	return onHost("systemctl restart lxd", "lxd waitready --timeout 60")
}
