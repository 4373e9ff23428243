package cli

import (
	"context"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"lxd-hostnet/src/charm"
	"lxd-hostnet/src/daemon"
	"lxd-hostnet/src/engine"
	"lxd-hostnet/src/juju"
)

func (a *app) installCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "install",
		Short: "Put this binary and hostnet.service in place",
		Long: `Put this binary and its services in place, or upgrade them with no break in
forwarding. The services follow instances, mend flushed rules, and restore
everything at boot. "hostnet reset" removes them.`,
		Example: "  sudo ./hostnet install",
		Args:    cobra.NoArgs,
		RunE: asRoot(func(ctx context.Context, _ []string) error {
			if err := engine.Install(ctx); err != nil {
				return err
			}
			return a.print(message{"hostnet.service is running. It keeps to what `hostnet apply` stores."})
		}),
	}
}

// logger leaves the time to the journal.
func (a *app) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return attr
	}}))
}

func (a *app) daemonCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "daemon",
		Short:   "Keep the host at its config (what hostnet.service runs)",
		Example: "  sudo hostnet daemon\n  journalctl -u hostnet",
		Args:    cobra.NoArgs,
		RunE: asRoot(func(ctx context.Context, _ []string) error {
			daemon.Run(ctx, a.engine, a.logger())
			return nil
		}),
	}
}

func (a *app) bootCommand() *cobra.Command {
	return &cobra.Command{
		Use: "boot", Short: "Load the filter without calling LXD (what hostnet-filter.service runs)", Hidden: true, Args: cobra.NoArgs,
		RunE: asRoot(func(ctx context.Context, _ []string) error {
			a.showProgress()
			_, err := a.engine.Restore(ctx)
			return err
		}),
	}
}

func (a *app) dispatchCommand() *cobra.Command {
	return &cobra.Command{
		Use: "dispatch", Short: "Run the hook or action that Juju's unit agent asks for", Hidden: true, Args: cobra.NoArgs,
		RunE: asRoot(func(ctx context.Context, _ []string) error {
			unit, err := juju.FromEnvironment(os.Getenv)
			if err != nil {
				return err
			}
			return charm.Dispatch(ctx, unit, a.engine)
		}),
	}
}
