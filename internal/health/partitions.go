package health

// This file finds the stuck partitions, in two surveys. Each looks at every partition, so each
// keeps its result: however often a node is asked, it surveys the roles once for each image, and
// the replicas at a pace that slows with their number.

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/replica"
)

const (
	// commitPatience is how long records may wait to be committed. It outlasts a failover, and
	// ends well before a producer's request times out.
	commitPatience = 10 * time.Second
	// pausePerReplica spaces the surveys of many replicas: 5 s for 50,000.
	pausePerReplica = 100 * time.Microsecond
	// mostNamed bounds the partitions in a problem, and mostSpelt those in its text.
	mostNamed, mostSpelt = 100, 3
)

// roleSurvey is what an image says of the whole cluster's partitions.
type roleSurvey struct {
	image     *metadata.Image
	problems  []Problem
	outOfSync map[int32]bool // the nodes that have a replica outside its ISR
}

func (s *roleSurvey) of(image *metadata.Image) *roleSurvey {
	if image == s.image {
		return s
	}
	var leaderless, underMinISR affected
	outOfSync := map[int32]bool{}
	for topic := range image.Topics() {
		for index, p := range topic.Partitions.All() {
			if p.Leader == metadata.NoLeader {
				leaderless.add(topic.Name, index)
			} else if !p.CanCommit() {
				underMinISR.add(topic.Name, index)
			}
			for _, id := range p.Replicas {
				if !slices.Contains(p.ISR, id) {
					outOfSync[id] = true
				}
			}
		}
	}
	s.image, s.outOfSync = image, outOfSync
	s.problems = slices.Concat(leaderless.as(Leaderless, "no leader"), underMinISR.as(UnderMinISR, "too few replicas in sync for acks=all"))
	return s
}

// replicaSurvey is what only this node knows: which of its replicas are offline, and for how
// long the records of those that lead have waited.
type replicaSurvey struct {
	progress iter.Seq2[*replica.Replica, replica.Progress]

	due             time.Time
	problems        []Problem
	longestUnstable time.Duration
	// These have only the replicas in which something waits.
	uncommitted, unstable map[*replica.Replica]wait
}

func (s *replicaSurvey) at(now time.Time) *replicaSurvey {
	if now.Before(s.due) {
		return s
	}
	var offline, stuck affected
	uncommitted, unstable := map[*replica.Replica]wait{}, map[*replica.Replica]wait{}
	var pause, longestUnstable time.Duration
	for r, p := range s.progress {
		pause += pausePerReplica
		if p.Offline {
			offline.add(p.Topic, p.Index)
		}
		if p.Offline || !p.Leads {
			continue
		}
		if p.Committed < p.Given && p.CanCommit { // otherwise it is under the minimum ISR, which says more
			uncommitted[r] = s.uncommitted[r].next(p.Term, p.Committed, p.Given, now)
			if now.Sub(uncommitted[r].since) >= commitPatience {
				stuck.add(p.Topic, p.Index)
			}
		}
		if p.Stable < p.Committed {
			unstable[r] = s.unstable[r].next(p.Term, p.Stable, p.Committed, now)
			longestUnstable = max(longestUnstable, now.Sub(unstable[r].since))
		}
	}
	s.due = now.Add(max(lookInterval/2, pause))
	s.uncommitted, s.unstable, s.longestUnstable = uncommitted, unstable, longestUnstable
	s.problems = slices.Concat(
		offline.as(OfflineReplicas, "this node cannot use the files"),
		stuck.as(Uncommitted, fmt.Sprintf("records have waited over %v to be committed", commitPatience)),
	)
	return s
}

// A wait times records without a cost to those who append them. It says that the records below an
// offset were there at some time, and lasts until a rising offset, such as the high watermark, has
// passed them all. So it also finds an offset that rises, but far too slowly.
type wait struct {
	term  uint64
	below int64
	since time.Time
}

// next returns the wait once the records from reached up to end are left.
func (w wait) next(term uint64, reached, end int64, now time.Time) wait {
	if term == w.term && reached < w.below {
		return w
	}
	return wait{term, end, now}
}

// affected gathers the partitions that have one problem.
type affected struct {
	count int
	first []Partition // in order, so that a problem reads the same while it lasts
}

func (a *affected) add(topic string, index int32) {
	a.count++
	p := Partition{topic, index}
	place, _ := slices.BinarySearchFunc(a.first, p, func(a, b Partition) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
	})
	if place < mostNamed {
		a.first = slices.Insert(a.first[:min(len(a.first), mostNamed-1)], place, p)
	}
}

// as returns the problem, or none if no partition has it.
func (a *affected) as(kind Kind, what string) []Problem {
	if a.count == 0 {
		return nil
	}
	var names []string
	for _, p := range a.first[:min(a.count, mostSpelt)] {
		names = append(names, p.String())
	}
	problem := newProblem(kind, what+": "+strings.Join(names, ", "))
	if a.count > mostSpelt {
		problem.Detail += fmt.Sprintf(" and %d more", a.count-mostSpelt)
	}
	problem.Count, problem.Partitions = a.count, a.first
	return []Problem{problem}
}
