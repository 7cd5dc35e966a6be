package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/internal/admin"
	"github.com/kauri/kauri/internal/tool/terminal"
	"github.com/kauri/kauri/record"
)

// consume polls kgo in a loop, and keeps a cursor for each partition that it reads. Each step
// prints what was fetched, flushes standard output, and only then commits the cursors to the
// group, so a record may be printed twice but is never skipped.
//
// Without --follow, the command ends when every cursor has reached the end that its partition had
// at the outset. The last offsets before that end may hold nothing that kgo returns, so a consumer
// that gets nothing looks for itself (consume_quiet.go). With --group, the cursors come and go
// with the member's assignment (consume_group.go).

// quietInterval is how long a consumer may get no records before it looks for the reason.
const quietInterval = 250 * time.Millisecond

type consumeOptions struct {
	from                       terminal.Bound
	limit                      int64
	partition                  int32
	group                      string
	follow, committed, verbose bool
	toTerminal                 bool
}

func consumeCommand() *cobra.Command {
	opts := consumeOptions{limit: math.MaxInt64}
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's records",
		Long: `Print each record's value on a line, from the start of the topic to where it
ends now. Records are in order within a partition, but not across partitions.

A TIME is 2026-03-04, 2026-03-04T15:04:05 (UTC unless it has a zone), or an age
such as 90m, 1h or 2d. A plain number is an offset, in every partition.`,
		Example: `  kauri consume orders --from 1h --verbose
  kauri consume orders --from end --follow
  kauri consume orders --group billing --limit 100 --json`,
		Args: oneTopic,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("group") && opts.group == "" {
				return errors.New("--group is empty")
			}
			if opts.group != "" && opts.partition != anyPartition {
				return errors.New("a group shares out the partitions itself; give --group or --partition, not both")
			}
			opts.toTerminal = terminal.Is(cmd.OutOrStdout())
			return nil
		},
		RunE: withCluster(opts.run),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	boundFlag(flags, &opts.from, "from", "begin at this `OFFSET|TIME`, or at start or end")
	flags.BoolVarP(&opts.follow, "follow", "f", false, "wait at the end for more")
	numberFlag(flags, &opts.limit, "limit", 0, math.MaxInt64, "stop after `N` records in all")
	partitionFlag(flags, &opts.partition, "read only partition `N`")
	flags.StringVar(&opts.group, "group", "", "join `GROUP`, resume at its offsets, and commit what is printed")
	flags.BoolVar(&opts.committed, "committed", false, "leave out records of aborted and open transactions")
	flags.BoolVarP(&opts.verbose, "verbose", "v", false, "also print partition, offset, time, key and headers")
	return cmd
}

// A consumer prints the records of one topic.
type consumer struct {
	consumeOptions
	cluster *cluster
	client  *kgo.Client
	out     *terminal.Output
	printer terminal.RecordPrinter
	topic   string
	level   admin.Isolation
	spans   map[admin.TopicPartition]span // from --from to the end that each partition had at the outset

	partitions int       // how many the topic is known to have
	checked    time.Time // when the topic's metadata was last fetched
	lostSince  time.Time // when requests began to fail; zero while they succeed
	idleSince  time.Time // when a member first reached the end of its assigned partitions

	mu         sync.Mutex // guards the rest, which a group's callbacks change
	cursors    map[int32]*cursor
	assigned   bool // cursors has every partition to read; false during a rebalance
	resumed    bool // the group's offsets have been fetched at least once
	overridden bool // the group's offsets took the place of --from, and no warning says so yet
}

// A cursor is a consumer's progress through one partition.
type cursor struct {
	source terminal.Source
	next   int64 // every record below it is printed; -1 until the group's offset is fetched
	floor  int64 // the offset of --from, which may lie beyond the log's end; lower records are skipped
	end    int64 // where to stop
	saved  int64 // the group's committed offset, or -1
}

func (o *consumeOptions) run(ctx context.Context, c *cluster, out *terminal.Output, args []string) error {
	topic, partitions, err := c.choosePartitions(ctx, args[0], o.partition)
	if err != nil {
		return err
	}
	r := &consumer{
		consumeOptions: *o, cluster: c, out: out, printer: terminal.RecordPrinter{Out: out},
		topic: topic.Topic, partitions: len(topic.Partitions), checked: time.Now(), cursors: map[int32]*cursor{},
	}
	options := []kgo.Opt{
		kgo.KeepControlRecords(), // a log often ends in a control marker, which the cursor must pass
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchMaxBytes(8 << 20),
		kgo.FetchMaxWait(500 * time.Millisecond), // a newly assigned partition must wait for the fetch in flight
		kgo.MetadataMinAge(500 * time.Millisecond),
	}
	if o.committed {
		r.level, options = admin.ReadCommitted, append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	if r.spans, err = c.locate(ctx, partitions, o.from, r.level); err != nil {
		return err
	}
	if o.group != "" {
		options = append(options, r.groupOptions(ctx)...)
	} else {
		options = append(options, kgo.ConsumePartitions(r.assign(partitions)))
		r.assigned = true
	}

	ctx, stop := interruptible(ctx)
	defer stop()
	if r.client, err = c.newClient(options...); err != nil {
		return err
	}
	defer r.client.CloseAllowingRebalance()
	return r.consume(ctx)
}

// assign starts cursors for a consumer that has no group, and returns the offsets to fetch from.
func (r *consumer) assign(partitions []admin.TopicPartition) map[string]map[int32]kgo.Offset {
	offsets := map[int32]kgo.Offset{}
	for _, p := range partitions {
		c := r.addCursor(p.Partition)
		c.next = r.spans[p].from
		offsets[p.Partition] = kgo.NewOffset().At(c.next)
		if !r.from.IsTime && r.from != boundAtEnd {
			c.floor = r.from.Value
		}
	}
	return map[string]map[int32]kgo.Offset{r.topic: offsets}
}

func (r *consumer) named(partition int32) admin.TopicPartition {
	return admin.TopicPartition{Topic: r.topic, Partition: partition}
}

func (r *consumer) addCursor(partition int32) *cursor {
	p := r.named(partition)
	c := &cursor{source: terminal.Source{Label: p.String() + "  ", Topic: p.Topic, Partition: partition}, next: -1, end: r.spans[p].end, saved: -1}
	if r.follow {
		c.end = math.MaxInt64
	}
	r.cursors[partition] = c
	return c
}

func (r *consumer) consume(ctx context.Context) error {
	var fetches kgo.Fetches
	for moved := time.Now(); ; {
		done, err := r.step(ctx, fetches, &moved)
		r.client.AllowRebalance()
		switch {
		case done || err != nil:
			return err
		case ctx.Err() != nil && r.follow:
			return nil
		case ctx.Err() != nil:
			return errors.New("interrupted")
		}
		poll, cancel := context.WithTimeout(ctx, quietInterval)
		fetches = r.client.PollFetches(poll)
		cancel()
	}
}

// step prints and commits the result of one poll. moved is when a cursor last moved, or the
// silence was last investigated.
func (r *consumer) step(ctx context.Context, fetches kgo.Fetches, moved *time.Time) (done bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.overridden {
		r.out.Warn("--from does not apply where the group has offsets; move those with 'kauri group reset-offsets'")
		r.overridden = false
	}
	if r.printFetched(ctx, fetches) {
		*moved, r.lostSince = time.Now(), time.Time{}
	} else if time.Since(*moved) >= quietInterval && ctx.Err() == nil {
		err = r.investigate(ctx)
		*moved = time.Now()
	}
	// Only what has left the process counts as consumed.
	r.out.Flush()
	if r.out.Err() != nil {
		return true, r.out.Err()
	}
	done = r.limit == 0 || !r.follow && r.atEnd() && !r.expectsMore(ctx)
	if done && r.limit > 0 && len(r.cursors) == 0 {
		r.out.Warn("the group's other members have every partition, so there is nothing to read")
	}
	return done, errors.Join(err, r.commit(ctx, done), r.fatalError(fetches))
}

// printFetched prints records, and reports whether a cursor moved.
func (r *consumer) printFetched(ctx context.Context, fetches kgo.Fetches) (moved bool) {
	for fetched := range fetches.RecordsAll() {
		if r.limit == 0 || r.out.Err() != nil || ctx.Err() != nil {
			break
		}
		c := r.cursors[fetched.Partition]
		if c == nil || c.next < 0 || c.next >= c.end || fetched.Offset < c.floor {
			continue
		}
		if fetched.Offset < c.end && !fetched.Attrs.IsControl() {
			r.print(c.source, fetched)
			r.limit--
		}
		c.next, moved = min(fetched.Offset+1, c.end), true
	}
	return moved
}

func (r *consumer) print(source terminal.Source, fetched *kgo.Record) {
	switch {
	case r.out.JSON || r.verbose:
		converted := record.Record{Offset: fetched.Offset, Timestamp: fetched.Timestamp, Key: fetched.Key, Value: fetched.Value}
		for _, header := range fetched.Headers {
			converted.Headers = append(converted.Headers, record.Header(header))
		}
		r.printer.Print(source, &converted)
	case r.toTerminal:
		r.out.Line(string(fetched.Value))
	default:
		r.out.Raw(fetched.Value)
		r.out.Raw([]byte{'\n'})
	}
}

func (r *consumer) atEnd() bool {
	for _, c := range r.cursors {
		if c.next < c.end {
			return false
		}
	}
	return r.assigned
}

// fatalError returns the first of a poll's errors from which kgo does not recover, and warns of
// the others.
func (r *consumer) fatalError(fetches kgo.Fetches) error {
	for _, failed := range fetches.Errors() {
		p := r.named(failed.Partition)
		session, inGroup := errors.AsType[*kgo.ErrGroupSession](failed.Err)
		loss, lostData := errors.AsType[*kgo.ErrDataLoss](failed.Err)
		switch {
		case inGroup && r.follow && willRejoin(session.Err):
			r.noteFailure(admin.Cannot(session.Err, "take part in group %q", r.group))
		case inGroup:
			return admin.Cannot(session.Err, "take part in group %q", r.group)
		case lostData:
			r.out.Warn(fmt.Sprintf("%s has lost records that were read; going on from offset %d", p, loss.ResetTo))
		case errors.Is(failed.Err, context.DeadlineExceeded), errors.Is(failed.Err, context.Canceled):
		default:
			return admin.Cannot(failed.Err, "read %s", p)
		}
	}
	return nil
}
