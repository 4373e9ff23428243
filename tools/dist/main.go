// Command dist builds a release.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"lxd-hostnet/tools/dist/release"
)

func main() {
	options := release.Options{Progress: os.Stdout}
	flag.StringVar(&options.Root, "root", ".", "the project's `folder`")
	flag.StringVar(&options.Version, "version", "", "the release's `version`")
	flag.StringVar(&options.Output, "o", "dist", "the `folder` to write to")
	flag.Func("arch", "comma-separated `architectures` (default: all)", func(list string) error {
		options.Architectures = strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
		return nil
	})
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "dist: unexpected argument %q: name the output with -o\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := release.Write(ctx, options)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}
