package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/tool/importer"
	"github.com/kauri/kauri/internal/tool/terminal"
)

type importFlags struct {
	importer.Config
	dataDir    string // as it was typed
	files, set []string
	dryRun     bool
}

func importCommand() *cobra.Command {
	var f importFlags
	cmd := &cobra.Command{
		Use:   "import KAFKA_LOG_DIR... --config FILE... --data-dir DIR",
		Short: "Make a data directory from those of a stopped Kafka",
		Long: `Make one node's data directory from those of a stopped KRaft Kafka.

Give the log directories and the server.properties of every broker and controller.
Nothing in them changes. Topics, groups, users, ACLs and the settings that delete are
carried over, and the result does not start with fewer checks than Kafka had.
After an interruption, run the same command again.`,
		Example: "  kauri import /var/lib/kafka --config /etc/kafka/server.properties --data-dir /var/lib/kauri",
		Args:    arguments(1, math.MaxInt, "Kafka's log directories"),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.dataDir, "data-dir", "", "make the data directory `DIR`, which must be new or empty")
	flags.StringArrayVar(&f.files, "config", nil, "the server.properties `FILE` that a node ran with; repeat it for each node")
	flags.StringArrayVar(&f.set, "set", nil, "take `name=value` for a setting of Kafka's brokers; may be repeated")
	flags.Int32SliceVar(&f.Lost, "lost-broker", nil, "do without directories of the brokers with these `numbers`, and whatever only they had")
	flags.Int32Var(&f.NodeID, "node-id", 1, "the new node's `number`")
	flags.BoolVar(&f.dryRun, "dry-run", false, "say what would be imported, and write nothing")
	return cmd
}

func (f *importFlags) run(cmd *cobra.Command, sources []string) error {
	if err := f.fillConfig(cmd, sources); err != nil {
		return err
	}
	plan, err := importer.NewPlan(f.Config)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	printImportReport(out, &plan.Report)
	size := fmt.Sprintf("%s with %s (%s), %s and %s", terminal.Count(int64(plan.Topics), "topic", "topics"),
		terminal.Count(int64(plan.Partitions), "partition", "partitions"), humanize.IBytes(uint64(plan.Bytes)),
		terminal.Count(int64(plan.Users), "user", "users"), terminal.Count(int64(plan.Rules), "ACL", "ACLs"))
	if f.dryRun {
		fmt.Fprintf(out, "Would import %s.\n", size)
		return nil
	}
	bar := progressbar.NewOptions64(plan.Bytes+1, // full only when all is durable
		progressbar.OptionSetWriter(cmd.ErrOrStderr()), progressbar.OptionSetVisibility(terminal.Is(cmd.ErrOrStderr())),
		progressbar.OptionSetDescription("importing"), progressbar.OptionSetWidth(20), progressbar.OptionThrottle(200*time.Millisecond),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true))
	err = plan.Run(cmd.Context(), func(bytes int64) { _ = bar.Add64(bytes) })
	if terminal.Is(cmd.ErrOrStderr()) {
		_ = bar.Clear()
	}
	if err != nil {
		return fmt.Errorf("%w\nthe import has not finished; run again, it keeps what it has copied", err)
	}
	fmt.Fprintf(out, "Imported %s. Start it with:\n  %s\n", size, serveLine(f.dataDir, plan.Enforced))
	return nil
}

func (f *importFlags) fillConfig(cmd *cobra.Command, sources []string) (err error) {
	if f.dataDir == "" || f.NodeID < 0 {
		return usageError(cmd, errors.New("give a --data-dir, and no --node-id below 0"))
	}
	if f.Set, err = parseSet(cmd, f.set); err != nil {
		return err
	}
	for _, path := range f.files {
		file, err := importer.ReadFile(path)
		if err != nil {
			return err
		}
		f.Files = append(f.Files, file)
	}
	for _, path := range sources {
		if path, err = realPath(path); err != nil {
			return err
		}
		f.Sources = append(f.Sources, path)
	}
	f.DataDir, err = realPath(f.dataDir)
	return err
}

// realPath follows the links in as much of a path as exists.
func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		resolved, err = realPath(parent)
		resolved = filepath.Join(resolved, filepath.Base(path))
	}
	return resolved, err
}

func printImportReport(out io.Writer, r *importer.Report) {
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			fmt.Fprintln(out, title)
		}
		for _, line := range lines {
			fmt.Fprintln(out, " ", terminal.Escape(line))
		}
	}
	section("Settings that the cluster stores:", settingPairs(r.Defaults))
	section("Kafka checked logins or ACLs, and a start that checks less is refused. Write Kafka's settings to a\n"+
		"FILE for 'kauri serve --config', with certificates as docs/security.md shows:", settingPairs(r.Access))
	section("Not carried over:", r.Omitted)
	section("Warnings:", r.Warnings)
}

func settingPairs(values settings.Values) (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, name+"="+values[name])
	}
	return pairs
}

var plainWord = regexp.MustCompile(`^[\w./=,:-]+$`)

// serveLine returns the command that starts a new data directory, for a shell.
func serveLine(dataDir string, enforced settings.Enforcement) string {
	arguments := dataDir
	if !plainWord.MatchString(dataDir) {
		arguments = "'" + strings.ReplaceAll(dataDir, "'", `'\''`) + "'"
	}
	if enforced != (settings.Enforcement{}) {
		arguments += " --config FILE"
	}
	return terminal.Escape("kauri serve --data-dir " + arguments)
}
