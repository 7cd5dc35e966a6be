package backup

// This file finds the cutoffs, in the steps that the package's comment numbers.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/manifest"
)

// A cutoff divides the transactions in one partition into those that count and those that came too late.
type cutoff struct {
	// Offset is for the producers that have none of their own.
	Offset    int64                    `json:"offset"`
	Producers map[int64]producerCutoff `json:"producers,omitempty"`
	// MarkersStand says that no marker may be turned, since the node lacked this partition's
	// latest records or a part of __transaction_state, or since the topic is mirrored.
	MarkersStand bool `json:"markersStand,omitempty"`
}

type producerCutoff struct {
	Offset int64 `json:"offset"`
	// Commits says that the transaction which is open at Offset had been decided so.
	Commits bool `json:"commits,omitempty"`
}

func (c *cutoff) of(producer int64) producerCutoff {
	if own, found := c.Producers[producer]; found {
		return own
	}
	return producerCutoff{Offset: c.Offset}
}

// commits reports whether a transaction that begins at first, and has no marker below its cutoff, is to be committed.
func (c producerCutoff) commits(first int64) bool { return c.Commits && first < c.Offset }

const (
	// jointRounds is for how many rounds all producers are made to share one moment, which keeps the order between
	// their transactions too. After that, each keeps the first moment that suits it.
	jointRounds = 128
	maxRounds   = 4096
)

// A cutoffSearch finds the cutoffs of a node's logs, and then tells whether they still suit the copies.
type cutoffSearch struct {
	source *source
	state  nodeState // from before the search

	transactions map[string]*transactionLog // by the directory's name
	unfollowed   map[string]error           // likewise, the partitions of __transaction_state that are damaged
	sightings    map[string]*sighting       // likewise
	compacted    map[string]bool            // likewise, whether compaction had ever run there before the search

	// committedTo has the partitions of the commits that were decided after step 1. If some of
	// those were not seen, it is nil and stands for all.
	committedTo map[string]bool
}

// A sighting is a log as step 2 found it.
type sighting struct {
	topic  metadata.ID
	cutoff cutoff
	mark   manifest.Mark
	sealed []manifest.Segment
	err    error // why its cutoff is not known
}

func findCutoffs(ctx context.Context, from *source, state nodeState) (*cutoffSearch, error) {
	s := &cutoffSearch{
		source: from, state: state,
		transactions: map[string]*transactionLog{}, unfollowed: map[string]error{}, sightings: map[string]*sighting{}, compacted: map[string]bool{},
	}
	// What takes long comes first, so that few producers move on during step 2.
	names, err := from.partitionNames()
	if err != nil {
		return nil, err
	}
	if err := s.openAll(ctx, names); err != nil {
		return nil, err
	}
	if _, err := s.followNewLogs(ctx, names); err != nil {
		return nil, err
	}
	for _, log := range s.transactions {
		if _, err := log.readOn(); err != nil {
			return nil, err
		}
	}

	s.committedTo = map[string]bool{}
	if err := s.sightAll(ctx); err != nil {
		return nil, err
	}
	return s, s.followProducers(ctx)
}

// openAll opens the logs, and notes those that are compacted. Step 2 meets any error again.
func (s *cutoffSearch) openAll(ctx context.Context, names []string) error {
	var mu sync.Mutex
	return inParallel(ctx, names, func(_ context.Context, name string) error {
		log, err := s.source.open(name)
		if err != nil {
			return nil
		}
		slots, _ := log.dir.ReadMark()
		mu.Lock()
		defer mu.Unlock()
		s.compacted[name] = slots.Mark.Cleaned > 0
		return nil
	})
}

// followNewLogs begins to follow the partitions of __transaction_state that are among names, and reports whether
// there were any. It leaves out a replica that is behind, whose last decisions may be long past.
func (s *cutoffSearch) followNewLogs(ctx context.Context, names []string) (found bool, _ error) {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		topic, index, _ := datadir.ParsePartitionName(name)
		if topic != records.TransactionsTopic || s.transactions[name] != nil || s.unfollowed[name] != nil {
			return true
		}
		return s.state.image.Topic(topic) != nil && !s.state.inSync(s.state.image.Ref(topic, index))
	})
	var mu sync.Mutex
	err := inParallel(ctx, names, func(_ context.Context, name string) error {
		log, err := s.source.open(name)
		if errors.Is(err, errNoLog) || err == nil && log.topic == (metadata.ID{}) {
			return nil // it is being made, and has no record yet
		}
		var followed *transactionLog
		if err == nil {
			followed, err = followTransactions(log)
		}
		mu.Lock()
		defer mu.Unlock()
		found = true
		if isDamage(err) {
			s.unfollowed[name] = err
			return nil
		}
		s.transactions[name] = followed
		return err
	})
	return found, err
}

// sightAll is step 2.
func (s *cutoffSearch) sightAll(ctx context.Context) error {
	names, err := s.source.partitionNames()
	if err != nil {
		return err
	}
	var plain, compacted []string
	for _, name := range names {
		s.sightings[name] = new(sighting)
		if s.compacted[name] {
			compacted = append(compacted, name)
		} else {
			plain = append(plain, name)
		}
	}
	// The compacted logs come last, which leaves compaction the least time until their snapshots.
	err = inParallel(ctx, append(plain, compacted...), func(_ context.Context, name string) error {
		s.sightings[name].fill(s.source, name)
		return nil
	})
	for _, log := range s.transactions {
		for _, t := range log.open {
			for _, name := range t.partitions {
				if seen := s.sightings[name]; seen != nil && t.commits() {
					seen.setCutoff(t.producer, producerCutoff{Offset: seen.cutoff.Offset, Commits: true})
				}
			}
		}
	}
	return err
}

// fill leaves the sighting zero if there is no log yet, since all of it then comes after the cutoff.
func (s *sighting) fill(from *source, name string) {
	log, err := from.open(name)
	if err == nil {
		s.topic = log.topic
		err = log.dir.Look(func(layout *manifest.Layout) error {
			s.mark, s.sealed = layout.Slots.Mark, layout.Sealed
			return errors.Join(layout.Damage...)
		})
	}
	if err == nil {
		s.cutoff.Offset, err = log.end()
	}
	if !errors.Is(err, errNoLog) {
		s.err = err
	}
}

func (s *sighting) setCutoff(producer int64, c producerCutoff) {
	if s.cutoff.Producers == nil {
		s.cutoff.Producers = map[int64]producerCutoff{}
	}
	s.cutoff.Producers[producer] = c
}

// followProducers is steps 3 and 4.
func (s *cutoffSearch) followProducers(ctx context.Context) error {
	if err := s.checkNoNewLogs(ctx); err != nil {
		return err
	}
	logs := slices.Collect(maps.Values(s.transactions))
	var unsettled map[string]history
	for round := 0; round < maxRounds && ctx.Err() == nil; round++ {
		movedOn := map[string]history{}
		var busy []*transactionLog
		for _, log := range logs {
			histories, err := s.readOn(log)
			if err != nil {
				return err
			}
			maps.DeleteFunc(histories, func(id string, h history) bool {
				return !h.movesOn() || round >= jointRounds && unsettled[id] == nil
			})
			maps.Copy(movedOn, histories)
			if len(histories) > 0 || round < jointRounds {
				busy = append(busy, log)
			}
		}
		if len(movedOn) == 0 {
			return nil
		}
		s.moveCutoffs(movedOn)
		logs, unsettled = busy, movedOn
	}
	return errors.Join(ctx.Err(), &overtakenError{errors.New("a producer ends transactions faster than their partitions can be read")})
}

// checkNoNewLogs fails if a partition of __transaction_state has got its first record during step 2.
func (s *cutoffSearch) checkNoNewLogs(ctx context.Context) error {
	names, err := s.source.partitionNames()
	if err != nil {
		return err
	}
	found, err := s.followNewLogs(ctx, names)
	if found && err == nil {
		return errHistoryLost
	}
	return err
}

func (s *cutoffSearch) readOn(log *transactionLog) (map[string]history, error) {
	histories, err := log.readOn()
	for _, h := range histories {
		for _, t := range h[1:] {
			for _, name := range t.partitions {
				s.committedTo[name] = s.committedTo[name] || t.commits()
			}
		}
	}
	return histories, err
}

// moveCutoffs gives producers cutoffs of their own, at the present ends of the partitions that they have used.
func (s *cutoffSearch) moveCutoffs(histories map[string]history) {
	ends := map[string]int64{}
	for _, h := range histories {
		for i, t := range h {
			for _, name := range t.partitions {
				if _, known := ends[name]; !known {
					ends[name] = s.readEnd(name)
				}
				// The last state comes last, and so has the last word on its partitions.
				s.sightings[name].setCutoff(t.producer, producerCutoff{Offset: ends[name], Commits: i == len(h)-1 && t.commits()})
			}
		}
	}
}

// readEnd leaves a failure in the log's sighting, which it makes if the log is new since step 2.
func (s *cutoffSearch) readEnd(name string) (end int64) {
	if s.sightings[name] == nil {
		s.sightings[name] = new(sighting)
	}
	log, err := s.source.open(name)
	if err == nil {
		if seen := s.sightings[name]; !seen.mayBeOf(log.topic) {
			*seen = sighting{topic: log.topic}
		}
		end, err = log.end()
	}
	if err != nil && !errors.Is(err, errNoLog) {
		s.sightings[name].err = err
	}
	return end
}

func (s *sighting) mayBeOf(topic metadata.ID) bool {
	return s.topic == topic || s.topic == metadata.ID{}
}

// sightingOf returns the zero sighting for a log that is new since the search.
func (s *cutoffSearch) sightingOf(name string, topic metadata.ID) *sighting {
	if seen := s.sightings[name]; seen != nil && seen.mayBeOf(topic) {
		return seen
	}
	return new(sighting)
}

// noteLateCommits comes between copying logs and asking [cutoffSearch.checkCopy] about them.
func (s *cutoffSearch) noteLateCommits(ctx context.Context) error {
	if s.committedTo == nil {
		return nil
	}
	err := s.checkNoNewLogs(ctx)
	for _, log := range s.transactions {
		if err == nil {
			_, err = s.readOn(log)
		}
	}
	if errors.Is(err, errHistoryLost) {
		s.committedTo, err = nil, nil
	}
	return err
}

// checkCopy returns an [overtakenError] unless a restore can abort the late transactions in a copy.
func (s *cutoffSearch) checkCopy(c *replicaCopy, copied *manifest.Layout) error {
	name, seen := c.name, s.sightingOf(c.name, c.Topic)
	switch {
	case s.unfollowed[name] != nil: // and yet it could be copied
		return &overtakenError{s.unfollowed[name]}
	case c.Cutoff.MarkersStand || s.transactions[name] != nil:
		return nil
	case seen.err != nil:
		return &overtakenError{seen.err}
	case s.committedTo != nil && !s.committedTo[name]:
		return nil
	case seen.mark.Cuts != copied.Slots.Mark.Cuts:
		return &overtakenError{fmt.Errorf("%s was truncated", name)}
	case seen.mayBeCompactedIn(copied):
		return &overtakenError{fmt.Errorf("%s was compacted", name)}
	}
	return nil
}

// mayBeCompactedIn reports whether compaction may have seen records of a transaction that ended after the sighting.
func (s *sighting) mayBeCompactedIn(copied *manifest.Layout) bool {
	lateFrom, mark := s.mark.Tail.Next, copied.Slots.Mark
	if s.mark.Tail.OpenSince >= 0 {
		lateFrom = s.mark.Tail.OpenSince
	}
	if lateFrom >= mark.Tail.Base { // compaction never reads the keys of the last segment
		return false
	}
	// A pass rewrites the oldest segments first, and only later raises the offset below which the log is clean.
	kept := copied.Sealed[:min(len(copied.Sealed), len(s.sealed))]
	isSame := func(a, b manifest.Segment) bool { return a.Holds(b.Summary) }
	return mark.Cleaned != s.mark.Cleaned || mark.Cleaned > 0 && !slices.EqualFunc(kept, s.sealed, isSame)
}
