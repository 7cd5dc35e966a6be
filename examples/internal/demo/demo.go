// Package demo is the scaffolding that the Kafka examples share: a broker to
// talk to, and a few chores. Nothing in it is needed to copy an example.
package demo

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/signal"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kauri/kauri/broker"
)

// Main parses the flags and calls run with standard output and the brokers that
// -brokers names, or else a temporary one. The context ends after two minutes, or on Ctrl-C.
func Main(name string, run func(context.Context, io.Writer, *Cluster) error) {
	log.SetFlags(0)
	log.SetPrefix(name + ": ")
	brokers := flag.String("brokers", "", "use the brokers at `HOST:PORT,...` and not a temporary one")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := withCluster(*brokers, run); err != nil {
		log.Fatal(err)
	}
}

func withCluster(brokers string, run func(context.Context, io.Writer, *Cluster) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()

	if brokers == "" {
		dir, err := os.MkdirTemp("", "kauri-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		b, err := broker.Start(broker.Config{
			DataDir: dir, Listen: "127.0.0.1:0",
			Settings: map[string]string{"group.initial.rebalance.delay.ms": "0"},
		})
		if err != nil {
			return err
		}
		defer b.Close()
		brokers = b.Addr()
	}
	cluster, err := Connect(brokers)
	if err != nil {
		return err
	}
	defer cluster.Close()
	return run(ctx, os.Stdout, cluster)
}

// A Cluster is a client for producing and for administration.
type Cluster struct {
	*kgo.Client
	Admin *kadm.Client
	// Seeds points another client at the same brokers.
	Seeds kgo.Opt
}

// Connect takes a list of HOST:PORT, separated by commas.
func Connect(brokers string, options ...kgo.Opt) (*Cluster, error) {
	seeds := kgo.SeedBrokers(strings.Split(brokers, ",")...)
	// Topics are used as soon as they are made, so metadata must not be stale.
	client, err := kgo.NewClient(append([]kgo.Opt{seeds, kgo.MetadataMinAge(50 * time.Millisecond)}, options...)...)
	if err != nil {
		return nil, err
	}
	return &Cluster{Client: client, Admin: kadm.NewClient(client), Seeds: seeds}, nil
}

// Create makes those of the topics that do not exist.
func (c *Cluster) Create(ctx context.Context, partitions int32, topics ...string) error {
	for _, topic := range topics {
		_, err := c.Admin.CreateTopic(ctx, partitions, -1, nil, topic)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return fmt.Errorf("create the topic %s: %w", topic, err)
		}
	}
	return nil
}

// Ends returns the offset after the last record of each partition that has any.
func (c *Cluster) Ends(ctx context.Context, topic string) (map[int32]int64, error) {
	listed, err := c.Admin.ListEndOffsets(ctx, topic)
	if err = errors.Join(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("find the end of %s: %w", topic, err)
	}
	ends := map[int32]int64{}
	for partition, end := range listed[topic] {
		if end.Offset > 0 {
			ends[partition] = end.Offset
		}
	}
	return ends, nil
}

// Read returns all that a topic holds now, with the markers that end
// transactions. The topic must not have lost a partition's last record to retention.
func (c *Cluster) Read(ctx context.Context, topic string, level kgo.IsolationLevel) ([]*kgo.Record, error) {
	ends, err := c.Ends(ctx, topic)
	if err != nil {
		return nil, err
	}
	// A partition may end in a control marker, and then only the marker shows that the end is
	// reached.
	client, err := kgo.NewClient(c.Seeds, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(level), kgo.KeepControlRecords())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var records []*kgo.Record
	for unread := maps.Clone(ends); len(unread) > 0; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("read %s up to %v: %w", topic, unread, err)
		}
		for r := range fetches.RecordsAll() {
			if r.Offset < ends[r.Partition] {
				records = append(records, r)
			}
			if r.Offset+1 >= ends[r.Partition] {
				delete(unread, r.Partition)
			}
		}
	}
	return records, nil
}

// Lag returns how many of a topic's records a group has yet to commit.
func (c *Cluster) Lag(ctx context.Context, group, topic string) (int64, error) {
	ends, err := c.Ends(ctx, topic)
	if err != nil {
		return 0, err
	}
	committed, err := c.Admin.FetchOffsets(ctx, group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return 0, fmt.Errorf("fetch the offsets of %s: %w", group, err)
	}
	var lag int64
	for partition, end := range ends {
		lag += end - max(committed[topic][partition].At, 0)
	}
	return lag, nil
}

// Drained returns a condition for [Until]: that the group has no lag.
func (c *Cluster) Drained(group, topic string) func(context.Context) (bool, error) {
	return func(ctx context.Context) (bool, error) {
		lag, err := c.Lag(ctx, group, topic)
		return lag == 0, err
	}
}

// Until runs the workers until done holds or one of them fails. A worker is
// stopped through its context, and has returned when Until does.
func Until(ctx context.Context, done func(context.Context) (bool, error), workers ...func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop(nil)
	for _, work := range workers {
		running.Go(func() { stop(work(ctx)) })
	}
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
		if ok, err := done(ctx); ok || err != nil {
			if err != nil && ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return err
		}
	}
}
