package mirror

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/interop/kafka"
)

// A pair is a source and its copy. Its checks wait until the two agree, since the copy may be behind.
type pair struct{ source, target *cluster }

// agree waits until a description of the target equals that of the source.
func agree[T comparable](p pair, what string, describe func(context.Context, *kadm.Client) (map[string]T, error)) map[string]T {
	p.target.t.Helper()
	var theirs map[string]T
	p.source.await(what+" at the source", func(ctx context.Context, admin *kadm.Client) (err error) {
		if theirs, err = describe(ctx, admin); err == nil && len(theirs) == 0 {
			return errors.New("there is nothing to compare")
		}
		return err
	})
	p.target.await("a copy of "+what, func(ctx context.Context, admin *kadm.Client) error {
		ours, err := describe(ctx, admin)
		if diff := cmp.Diff(theirs, ours); err == nil && diff != "" {
			return fmt.Errorf("-source +copy:\n%s", diff)
		}
		return err
	})
	return theirs
}

// An extent is the offsets that a partition holds.
type extent struct{ Start, End int64 }

// sameExtents returns the extent of each partition, by the name of its directory.
func (p pair) sameExtents(topics ...string) map[string]extent {
	p.target.t.Helper()
	return agree(p, "the partitions' starts and ends", func(ctx context.Context, admin *kadm.Client) (map[string]extent, error) {
		starts, startsErr := admin.ListStartOffsets(ctx, topics...)
		ends, endsErr := admin.ListEndOffsets(ctx, topics...)
		extents := map[string]extent{}
		ends.Each(func(end kadm.ListedOffset) {
			extents[fmt.Sprintf("%s-%d", end.Topic, end.Partition)] = extent{starts[end.Topic][end.Partition].Offset, end.Offset}
		})
		return extents, errors.Join(startsErr, endsErr, starts.Error(), ends.Error())
	})
}

func (p pair) sameTopicIDs(topics ...string) {
	p.target.t.Helper()
	agree(p, "the topics' ids", func(ctx context.Context, admin *kadm.Client) (map[string]kadm.TopicID, error) {
		listed, err := admin.ListTopics(ctx, topics...)
		ids := map[string]kadm.TopicID{}
		for name, topic := range listed {
			ids[name] = topic.ID
		}
		return ids, errors.Join(err, listed.Error())
	})
}

func (p pair) sameCommits(groups ...string) {
	p.target.t.Helper()
	agree(p, "the groups' offsets", func(ctx context.Context, admin *kadm.Client) (map[string]kadm.Offset, error) {
		commits := map[string]kadm.Offset{}
		for _, group := range groups {
			fetched, err := admin.FetchOffsets(ctx, group)
			if err = errors.Join(err, fetched.Error()); err != nil || len(fetched) == 0 {
				return nil, fmt.Errorf("%s has no offsets: %w", group, err)
			}
			fetched.Each(func(o kadm.OffsetResponse) { commits[fmt.Sprint(group, " ", o.Topic, " ", o.Partition)] = o.Offset })
		}
		return commits, nil
	})
}

// notCopied matches the settings for replication, flushing and tiering, which describe a cluster and not its records.
var notCopied = regexp.MustCompile(`^(min\.insync\.replicas|unclean\.leader\.election\.enable|(leader|follower)\.replication\..*|flush\..*|(remote|local)\..*)$`)

// sameSettings compares every setting that is in effect at the source, defaults included.
func (p pair) sameSettings(topics ...string) {
	p.target.t.Helper()
	var ofSource map[string]string // nil until the source, which is asked first, has answered
	agree(p, "the topics' settings", func(ctx context.Context, admin *kadm.Client) (map[string]string, error) {
		described, err := admin.DescribeTopicConfigs(ctx, topics...)
		values := map[string]string{}
		for _, topic := range described {
			err = errors.Join(err, topic.Err)
			for _, setting := range topic.Configs {
				name := topic.Name + " " + setting.Key
				if _, shared := ofSource[name]; !notCopied.MatchString(setting.Key) && (ofSource == nil || shared) {
					values[name] = setting.MaybeValue()
				}
			}
		}
		if ofSource == nil && err == nil {
			ofSource = values
		}
		return values, err
	})
}

// sameLogs compares the files of each replica of the copy with those of the source's first node. That
// must be whole, and no longer written to. Only a compacted topic may lack records, or differ in its batches.
func (p pair) sameLogs(compacted bool, topics ...string) {
	t := p.target.t
	t.Helper()
	for name, held := range p.sameExtents(topics...) {
		theirs := filepath.Join(p.source.nodes[0].Dir, name)
		for _, n := range p.target.nodes {
			ours := filepath.Join(n.Dir, name)
			check(t, p.target.clients.Retry("equal copies of "+name, func(context.Context) error {
				out := run(t, suite.Logdump, "diff", "--json", theirs, ours)
				var found struct {
					Same int64 `json:"same_records"`
				}
				if json.Unmarshal([]byte(out.Stdout), &found) != nil || out.Status != 0 || found.Same == 0 || !compacted && found.Same != held.End-held.Start {
					return fmt.Errorf("it should hold %+v, and logdump diff says: %s%s", held, out.Stdout, out.Stderr)
				}
				return nil
			}))
			if compacted {
				continue
			}
			if diff := cmp.Diff(p.batchesIn(theirs, held), p.batchesIn(ours, held)); diff != "" {
				t.Errorf("the batches of %s, -source +copy:\n%s", ours, diff)
			}
		}
	}
}

// A batch is the fields that stand for all its bytes: the CRC, and the two that the CRC does not cover.
type batch struct {
	BaseOffset  int64  `json:"base_offset"`
	LeaderEpoch int32  `json:"leader_epoch"`
	CRC         uint32 `json:"crc"`
}

func (p pair) batchesIn(dir string, held extent) (batches []batch) {
	t := p.target.t
	for line := range strings.Lines(string(kafka.Run(t, suite.Logdump, "batches", "--json", "--from", fmt.Sprint(held.Start), dir))) {
		var b batch
		check(t, json.Unmarshal([]byte(line), &b))
		batches = append(batches, b)
	}
	return batches
}
