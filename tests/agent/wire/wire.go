// Package wire holds the messages between a hook tool and the stand-in agent.
// They travel as gob, which keeps arguments byte for byte.
package wire

// Request is one call of a hook tool.
type Request struct {
	ContextID string
	Tool      string
	Args      []string
	// File is the content that --file names.
	File []byte
}

// Reply is what the tool prints, and its exit code.
type Reply struct {
	Stdout, Stderr string
	ExitCode       int
}
