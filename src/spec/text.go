package spec

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// cleanText removes what editors and web pages add: byte order marks,
// zero-width characters, odd spaces and foreign line ends.
func cleanText(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		switch {
		case r == '\n', r == '\r':
			return '\n'
		case unicode.IsSpace(r):
			return ' '
		case r >= 0x80 && unicode.Is(unicode.Cf, r):
			return -1
		}
		return r
	}, text))
}

func stripComments(text string) string {
	var kept strings.Builder
	for line := range strings.SplitSeq(text, "\n") {
		code, _, _ := strings.Cut(line, "#")
		kept.WriteString(code)
		kept.WriteByte('\n')
	}
	return kept.String()
}

// splitList returns the entries of a list, whichever separators it uses.
func splitList(text string) []string {
	return strings.FieldsFunc(stripComments(text), func(r rune) bool {
		return r == ',' || r == ';' || r == ' ' || r == '\n'
	})
}

// parseList reads a short list, and drops repeats.
func parseList[T comparable](text string, parseEntry func(string) (T, *Error)) ([]T, *Error) {
	const most = 1000
	entries := splitList(text)
	if len(entries) > most {
		return nil, &Error{Cause: fmt.Sprintf("%d entries, and the limit is %d", len(entries), most), Fix: "list fewer"}
	}
	var items []T
	for _, entry := range entries {
		item, err := parseEntry(entry)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(items, item) {
			items = append(items, item)
		}
	}
	return items, nil
}

// Join spells a list.
func Join[T fmt.Stringer](items []T, separator string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, separator)
}

// Shell spells a command. Each argument takes a %s, and stays one word, whatever is in it.
func Shell(format string, args ...any) string {
	words := make([]any, len(args))
	for i, arg := range args {
		words[i] = ShellWord(fmt.Sprint(arg))
	}
	return fmt.Sprintf(format, words...)
}

// LXC spells an lxc command about an instance or a profile, whose name takes the place of the first %s.
func (r Ref) LXC(format string, args ...any) string {
	command := "lxc "
	if r.Project != DefaultProject {
		command += Shell("--project %s ", r.Project)
	}
	return command + Shell(format, append([]any{r.Name}, args...)...)
}

// Printable makes text safe for one line of a terminal, a comment or a label.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
