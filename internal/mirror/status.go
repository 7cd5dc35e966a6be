package mirror

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
)

func (p Partition) name() records.TopicPartition {
	return records.TopicPartition{Topic: p.Topic, Index: p.Index}
}

func (p Partition) String() string { return datadir.PartitionName(p.Topic, p.Index) }

// Partitions describes the mirrored partitions that this broker leads. It waits for nothing.
func (s *Service) Partitions() (partitions []Partition) {
	image, now := s.Image(), time.Now()
	if image.Mirror == nil {
		return nil
	}
	for topic, led := range s.led(image) {
		p := Partition{Topic: led.Topic, Index: led.Index}
		marks, err := led.replica.KnownMarks()
		if err == nil {
			p.Start, p.End, p.InTransaction = marks.Start, marks.HighWatermark, marks.LastStable < marks.HighWatermark
			led.progress.committed(p.End)
		}
		led.progress.describe(&p, now, time.UnixMilli(topic.Mirrored.Created))
		if !image.Mirror.Follows() && !p.Halted {
			p.Problem = "" // nothing is trying any more
		}
		if reason := topic.Mirrored.Halted[led.Index]; reason != "" {
			p.Problem, p.Halted, p.Deleted = reason+"; to copy the topic anew, delete it here", true, false
		} else if errors.Is(err, kerr.KafkaStorageError) { // any other says that the log is being opened
			p.Problem = "its log here cannot be used: " + err.Error()
		}
		partitions = append(partitions, p)
	}
	return partitions
}

// describe fills in what is known of the source, for a copy that began at a time.
func (p *progress) describe(into *Partition, now, began time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sourceEnd != unknown {
		into.SourceEnd, into.Records = new(p.sourceEnd), new(max(p.sourceEnd-into.End, 0))
	}
	since := p.completeAt
	if into.WasComplete = !since.IsZero(); !into.WasComplete {
		since = began
		if p.newest.UnixMilli() > 0 { // a record need not have a time
			since = p.newest
		}
	}
	into.Seconds = max(now.Sub(since), 0).Round(time.Millisecond).Seconds()
	if p.trouble == nil || now.Sub(p.troubleSince) < troublePatience {
		return
	}
	into.Deleted, into.Halted = errors.Is(p.trouble, errDeleted), errors.Is(p.trouble, errRecreated)
	if !into.Deleted {
		into.Problem = p.trouble.Error()
	}
}

// Findings returns what this node has found, apart from its partitions' problems.
func (s *Service) Findings() Findings { return s.findings(true) }

func (s *Service) findings(withCatalog bool) (found Findings) {
	r := s.run.Load()
	if r == nil {
		return found
	}
	found.add(r.router.findings.read())
	found.add(r.groups.findings.read())
	if withCatalog {
		found.add(r.catalog.read())
	}
	return found
}

// status asks every node for its share. A caller that has just made a catalog pass has newer findings than the controller's.
func (s *Service) status(ctx context.Context, hasCatalog bool) *Status {
	image := s.Image()
	status := &Status{State: None}
	if mirror := image.Mirror; mirror != nil {
		status.State, status.Source, status.SourceCluster, status.Topics = mirror.State, mirror.Source.Addresses, mirror.Source.Cluster, mirror.Source.Topics
		reports := s.askNodes(ctx, image, nodeRequest{WithoutCatalog: hasCatalog})
		status.Partitions, status.Findings = reports.partitions(image), reports.findings()
	}
	status.Lag = TotalLag(status.Partitions)
	status.add(findingsOf(status.Partitions))
	return status
}

// findingsOf sums up the partitions' problems, each once with all that have it.
func findingsOf(partitions []Partition) (found Findings) {
	byProblem := map[string][]Partition{}
	var deleted []string
	for _, p := range partitions {
		if p.Deleted {
			deleted = append(deleted, p.Topic)
		} else if p.Problem != "" {
			byProblem[p.Problem] = append(byProblem[p.Problem], p)
		}
	}
	for _, problem := range slices.Sorted(maps.Keys(byProblem)) {
		troubled, outcome := byProblem[problem], "cannot copy"
		if troubled[0].Halted {
			outcome = "halted"
		}
		found.problem("%s %s: %s", outcome, listedPartitions(troubled), problem)
	}
	found.noteOf("Topics that have been deleted at the source stay here as they are: %s.", deleted)
	return found
}

// partitions returns every mirrored partition of an image, in order, as its leader has described it.
func (reports nodeReports) partitions(image *metadata.Image) (all []Partition) {
	described := map[records.TopicPartition]Partition{}
	for id, report := range reports {
		for _, p := range report.Partitions {
			if role := image.Partition(image.Ref(p.Topic, p.Index)); role != nil && role.Leader == id {
				described[p.name()] = p
			}
		}
	}
	for _, topic := range image.MirroredTopics() {
		for index := range topic.Partitions.All() {
			p, found := described[records.TopicPartition{Topic: topic.Name, Index: index}]
			if !found {
				halted := topic.Mirrored.Halted[index]
				p = Partition{Topic: topic.Name, Index: index, Halted: halted != "", Problem: cmp.Or(halted, "it has no leader here, or that does not answer")}
			}
			all = append(all, p)
		}
	}
	return all
}

func (reports nodeReports) findings() (found Findings) {
	for _, report := range reports {
		found.add(report.Findings)
	}
	return found
}
