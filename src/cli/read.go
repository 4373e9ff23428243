package cli

import (
	"context"

	"github.com/spf13/cobra"

	"lxd-hostnet/src/engine"
	"lxd-hostnet/src/report"
	"lxd-hostnet/src/state"
	"lxd-hostnet/src/version"
)

func (a *app) planCommand() *cobra.Command {
	var flags configFlags
	var exitCode bool
	command := &cobra.Command{
		Use:     "plan",
		Short:   "Show what apply would change, and the risk",
		Long:    "Show what apply would change, and which open connections it would cut. Nothing is changed.\n\n" + configHelp,
		Example: "  sudo hostnet plan --set firewall-allowlist=203.0.113.0/24\n  sudo hostnet plan -c new.yaml --exit-code",
		Args:    cobra.NoArgs,
		RunE: asRoot(func(ctx context.Context, _ []string) error {
			edit, err := a.hostEdit(&flags)
			if err != nil {
				return err
			}
			outcome, err := a.engine.Preview(ctx, edit)
			if err != nil {
				return err
			}
			planned := report.NewPlan(outcome)
			switch err := a.print(planned); {
			case err != nil:
				return err
			case planned.Refused:
				return exit(exitRefused)
			case planned.Pending && exitCode:
				return exit(exitPending)
			}
			return nil
		}),
	}
	flags.addTo(command)
	command.Flags().BoolVar(&exitCode, "exit-code", false, "exit with 3 if changes are pending")
	return command
}

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the mode, forwards with their counters, the allowlist and drift",
		Example: "  sudo hostnet status\n  sudo hostnet status --format json",
		Args:    cobra.NoArgs,
		RunE: asRoot(func(ctx context.Context, _ []string) error {
			outcome, err := a.engine.Preview(ctx, state.Keep)
			if err != nil {
				return err
			}
			return a.print(report.NewStatus(outcome, engine.Service(ctx)))
		}),
	}
}

type release struct {
	Version string `json:"version"`
}

func (r release) String() string { return r.Version + "\n" }

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  hostnet version",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return a.print(release{version.Version}) },
	}
}
