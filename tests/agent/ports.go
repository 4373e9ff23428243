package agent

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	icmp = "icmp"
	// allEndpoints is the endpoint of a port that was opened without any.
	allEndpoints = "*"
)

var portPattern = regexp.MustCompile(`^(\d{1,5})(?:-(\d{1,5}))?(?:/(tcp|udp))?$`)

// portRange is parsed apart from the SDK's, so that a fault there shows.
type portRange struct {
	from, to int
	protocol string
}

func parsePortRange(text string) (portRange, error) {
	if text == icmp {
		return portRange{protocol: icmp}, nil
	}
	if match := portPattern.FindStringSubmatch(strings.ToLower(text)); match != nil {
		from, _ := strconv.Atoi(match[1])
		to, _ := strconv.Atoi(cmp.Or(match[2], match[1]))
		if 1 <= from && from <= to && to <= 65535 {
			return portRange{from, to, cmp.Or(match[3], "tcp")}, nil
		}
	}
	return portRange{}, fmt.Errorf("invalid port range %q: write it like 80, 1000-2000/udp or icmp", text)
}

func (p portRange) String() string {
	switch {
	case p.protocol == icmp:
		return icmp
	case p.from == p.to:
		return fmt.Sprintf("%d/%s", p.from, p.protocol)
	}
	return fmt.Sprintf("%d-%d/%s", p.from, p.to, p.protocol)
}

func (p portRange) overlaps(other portRange) bool {
	return p.protocol == other.protocol && p.from <= other.to && other.from <= p.to
}

// portSet maps each open range to the endpoints that it is open for.
type portSet map[portRange][]string

// portChange is a buffered open-port or close-port.
type portChange struct {
	open      bool
	ports     portRange
	endpoints []string
}

type portChanges []portChange

func (s portSet) after(changes portChanges) portSet {
	next := maps.Clone(s)
	for _, change := range changes {
		endpoints := slices.DeleteFunc(slices.Clone(next[change.ports]), func(name string) bool {
			return slices.Contains(change.endpoints, name) || change.endpoints[0] == allEndpoints
		})
		if change.open {
			endpoints = append(endpoints, change.endpoints...)
		}
		next[change.ports] = endpoints
		if len(endpoints) == 0 {
			delete(next, change.ports)
		}
	}
	return next
}

func (s portSet) sorted() []portRange {
	return slices.SortedFunc(maps.Keys(s), func(a, b portRange) int {
		return cmp.Or(strings.Compare(a.protocol, b.protocol), a.from-b.from)
	})
}

func (s portSet) list() []string {
	listed := []string{}
	for _, ports := range s.sorted() {
		listed = append(listed, ports.String())
	}
	return listed
}
