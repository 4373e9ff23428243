package plan

import (
	"slices"

	"lxd-hostnet/src/spec"
)

// Severity says what a problem does.
type Severity string

const (
	// Warning holds nothing up, and may pass by itself.
	Warning Severity = "warning"
	// Obstructed is something of others' that stops traffic which the config asks for. It holds up no change, but the host is not well.
	Obstructed Severity = "obstacle"
	// Blocking refuses new config. In committed config, it withdraws its one item.
	Blocking Severity = "error"
)

// Problem is an item of the config that can't be carried out as things stand.
type Problem struct {
	Severity Severity `json:"severity"`
	spec.Error
}

func (p Problem) String() string { return p.Error.Error() }

func (p *planner) report(severity Severity, problem spec.Error) {
	p.Problems = append(p.Problems, Problem{severity, problem})
}

// Blocked reports whether any problem is more than a Warning.
func (p Plan) Blocked() bool {
	return slices.ContainsFunc(p.Problems, func(problem Problem) bool { return problem.Severity != Warning })
}

// Refusals returns the blocking problems that the committed config's plan
// lacks. An item that broke after it was committed holds up no other change; a problem with no option is the host's, and holds up all.
func (p Plan) Refusals(committed Plan) []Problem {
	old := make(map[Problem]bool, len(committed.Problems))
	for _, problem := range committed.Problems {
		old[problem] = true
	}
	return slices.DeleteFunc(slices.Clone(p.Problems), func(problem Problem) bool {
		return problem.Severity != Blocking || old[problem] && problem.Option != ""
	})
}
