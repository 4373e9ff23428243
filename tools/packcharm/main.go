// Command packcharm builds the charm without charmcraft.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"lxd-hostnet/tools/packcharm/charmpack"
)

func main() {
	var options charmpack.Options
	flag.StringVar(&options.Root, "root", ".", "the project's `folder`")
	flag.StringVar(&options.Version, "version", "dev", "the `version` that the binaries report")
	flag.StringVar(&options.Output, "o", "dist/lxd-hostnet.charm", "the `file` to write")
	flag.Func("arch", "comma-separated `architectures` (default: all in charmcraft.yaml)", func(list string) error {
		options.Architectures = strings.Split(list, ",")
		return nil
	})
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "packcharm: unexpected argument %q: name the output with -o\n", flag.Arg(0))
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := charmpack.Pack(ctx, options)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "packcharm:", err)
		os.Exit(1)
	}
}
