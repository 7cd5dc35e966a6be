package mirror

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/patterns"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica"
	"github.com/kauri/kauri/internal/settings"
)

const (
	catalogInterval = 2 * time.Second
	// concurrentChanges lets the commands for many topics share the syncs of the metadata.
	concurrentChanges = 32
)

// A catalog is one pass that brings the topics, their partitions and settings, and the ACLs up to the
// source's. The controller makes such passes, and so does the node that is asked to start or to promote.
// Passes may overlap, since the controller checks each command.
type catalog struct {
	*Service
	source *source
	run    uint64
	found  Findings
}

func (r *run) keepCatalog(ctx context.Context) {
	c := catalog{Service: r.Service, source: r.source, run: r.index}
	var err error
	if r.Quorum.Leads() {
		err = c.update(ctx)
	}
	if ctx.Err() == nil {
		r.catalog.post(r.Logger, c.found, err)
	}
}

// updateCatalog makes a pass for a command.
func (s *Service) updateCatalog(ctx context.Context, from *source, run uint64) Findings {
	c := catalog{Service: s, source: from, run: run}
	if err := c.update(ctx); err != nil {
		c.found.problem("%v", err)
	}
	return c.found
}

// compileTopics returns what matches the whole names that a pattern asks for.
func compileTopics(pattern string) (*regexp.Regexp, error) {
	if pattern == "" {
		pattern = ".*"
	}
	if _, err := patterns.Compile(pattern); err != nil { // by itself, so that the error quotes what was typed
		return nil, fmt.Errorf("--topic takes a regular expression, such as 'orders.*': %w", err)
	}
	return patterns.Compile("^(?:" + pattern + ")$")
}

// wantedTopics returns the names of the source's topics that a pattern asks for, in order.
func (l layout) wantedTopics(wanted *regexp.Regexp) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.topics)), func(name string) bool {
		// Kafka does not flag the topic of its tiered storage as internal.
		return l.topics[name].IsInternal || records.IsInternal(name) || name == "__remote_log_metadata" || !wanted.MatchString(name)
	})
}

func (c *catalog) update(ctx context.Context) error {
	wanted, err := compileTopics(c.source.Topics)
	if err != nil {
		return err
	}
	all, err := c.source.describe(ctx, nil)
	if err != nil {
		return err
	}
	// The rules come first, or under allow.everyone.if.no.acl.found a new topic would be open for a while.
	if err := c.copyACLs(ctx); err != nil {
		return err
	}
	c.noteUsers(ctx)
	names := c.topicsToCopy(all, wanted)
	inForce, err := c.source.settingsOf(ctx, all, names)
	if err != nil {
		return err
	}
	// Settings are described by name, so they are those of a topic only if that is still the same afterwards.
	after, err := c.source.describe(ctx, nil)
	if err != nil {
		return err
	}
	failures := make([]error, len(names))
	replica.SideBySide(len(names), concurrentChanges, func(i int) {
		name := names[i]
		if topic := after.topics[name]; topic != nil && topic.TopicID == all.topics[name].TopicID && len(topic.Partitions) > 0 {
			failures[i] = c.updateTopic(ctx, topic, inForce[name])
		}
	})
	c.report(names, inForce, failures)
	return nil
}

// topicsToCopy returns the source's topics that are new or mirrored, and notes those whose names are taken.
func (c *catalog) topicsToCopy(all layout, wanted *regexp.Regexp) (names []string) {
	image := c.Latest()
	for _, topic := range image.MirroredTopics() { // whatever the pattern has since become
		if _, err := all.original(topic); err == nil {
			names = append(names, topic.Name)
		}
	}
	var taken, superseded []string
	for _, name := range all.wantedTopics(wanted) {
		switch here := image.Topic(name); {
		case here == nil:
			names = append(names, name)
		case here.Mirrored != nil:
		case hasTakenOver(all.topics[name], here):
			superseded = append(superseded, name)
		default:
			taken = append(taken, name)
		}
	}
	if superseded != nil {
		c.found.problem("cannot mirror %s: the source seems to have taken over from this cluster, whose older topics are in the way. "+
			"Save any records that only they have, and delete them here", listed(superseded))
	}
	c.found.noteOf("Topics that this cluster has of its own are not copied: %s. To copy one, delete it here.", taken)
	return names
}

// hasTakenOver reports whether a source's topic is a promoted copy of one here. Only a promotion or a restore takes its epochs so far ahead.
func hasTakenOver(theirs *kmsg.MetadataResponseTopic, ours *metadata.Topic) bool {
	first := partitionOf(theirs, 0)
	return first != nil && first.LeaderEpoch-metadata.MirrorEpochGap > ours.Partitions.At(0).LeaderEpoch
}

func (c *catalog) report(names []string, inForce map[string]sourceSettings, failures []error) {
	byCause := map[string][]string{}
	var leftOut []string
	for i, name := range names {
		leftOut = append(leftOut, inForce[name].leftOut...)
		if err := failures[i]; err != nil {
			byCause[err.Error()] = append(byCause[err.Error()], name)
		}
	}
	const mostCauses = 10 // a cause may name its topic, and so differ for each
	causes := slices.Sorted(maps.Keys(byCause))
	for _, cause := range causes[:min(len(causes), mostCauses)] {
		c.found.problem("cannot mirror %s: %s. Mend that, or start again with a --topic that leaves it out", listed(byCause[cause]), cause)
	}
	c.found.noteOf("Topics' settings that kauri does not have are not copied: %s.", leftOut)
}

// updateTopic creates a mirrored topic, or gives it what has changed at the source.
func (c *catalog) updateTopic(ctx context.Context, original *kmsg.MetadataResponseTopic, inForce sourceSettings) error {
	name, partitions := *original.Topic, int32(len(original.Partitions))
	command := metadata.MirrorTopic{Run: c.run}
	for _, p := range original.Partitions {
		command.SourceEpoch = max(command.SourceEpoch, p.LeaderEpoch)
	}
	topic := c.Latest().Topic(name)
	if topic == nil {
		if inForce.err != nil {
			return inForce.err
		}
		return c.createTopic(ctx, command, original, inForce.values)
	}
	if !topic.Copies() { // a client has just taken the name
		return nil
	}
	var steps []metadata.Command
	grows := partitions > int32(topic.Partitions.Len())
	if grows {
		steps = append(steps, metadata.AddPartitions{ID: topic.ID, Total: partitions, Limit: c.Settings.MaxPartitions})
	}
	if command.ID = topic.ID; grows || epochsAreNear(topic, command.SourceEpoch) {
		steps = append(steps, command)
	}
	if now := withSourceSettings(topic.Settings, inForce.values); inForce.err == nil && !maps.Equal(now, topic.Settings) {
		steps = append(steps, metadata.SetTopicSettings{ID: topic.ID, Was: topic.Settings, Now: now})
	}
	for _, step := range steps {
		// Another pass may have been first, with the partitions or the settings.
		if _, err := c.Propose(ctx, step); err != nil && !errors.Is(err, kerr.InvalidPartitions) && !metadata.IsOutdated(err) {
			return err
		}
	}
	return inForce.err
}

// epochsAreNear reports whether the source has used up half of the gap below a topic's leader epochs.
func epochsAreNear(topic *metadata.Topic, sourceEpoch int32) bool {
	for _, p := range topic.Partitions.All() {
		if p.LeaderEpoch-metadata.MirrorEpochGap/2 < sourceEpoch {
			return true
		}
	}
	return false
}

func (c *catalog) createTopic(ctx context.Context, command metadata.MirrorTopic, original *kmsg.MetadataResponseTopic, values settings.Values) error {
	create, err := c.PlanMirrored(*original.Topic, int32(len(original.Partitions)), values)
	if err == nil {
		// A running client takes another id for another topic. An id that has been used here cannot be used again.
		command.SourceID = original.TopicID
		if image, id := c.Latest(), command.SourceID; id != (metadata.ID{}) && !image.WasDeleted(id) && image.TopicByID(id) == nil {
			create.ID = id
		}
		command.ID, command.Create, command.Created = create.ID, &create, time.Now().UnixMilli()
		_, err = c.Propose(ctx, command)
	}
	if errors.Is(err, kerr.TopicAlreadyExists) { // by another pass
		return nil
	}
	return err
}
