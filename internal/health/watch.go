package health

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/cluster/member"
	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica"
)

// lookInterval is how often a watch looks by itself, for the log and to time what lasts.
const lookInterval = time.Second

// A Watch judges one run of a broker, from [Start] until Close. It is safe for concurrent use.
type Watch struct {
	member *member.Member
	stop   context.CancelFunc
	ended  chan struct{}

	mu       sync.Mutex
	contact  contact
	roles    roleSurvey
	replicas replicaSurvey
}

// Start watches a broker that serves, and logs its problems. It has log to itself until Close.
func Start(m *member.Member, replicas *replica.Manager, log *Log) *Watch {
	log.logger = m.Logger
	ctx, stop := context.WithCancel(context.Background())
	w := &Watch{member: m, stop: stop, ended: make(chan struct{}), replicas: replicaSurvey{progress: replicas.Progress()}}
	go func() {
		defer close(w.ended)
		for m.Roster.Sleep(ctx, lookInterval) {
			log.note(w.Report(), time.Now())
		}
	}()
	return w
}

// Close ends the logging. A clean stop calls it first, since being fenced is then no news.
func (w *Watch) Close() {
	w.stop()
	<-w.ended
}

// Report says what is wrong now. What it says of the replicas here may be a few seconds old.
func (w *Watch) Report() Report {
	m := w.member
	report, disk := Report{Node: m.Self.ID}, m.Disk.Status()
	var own quorum.Ailment
	for id, ailment := range m.Quorum.Ailing() {
		if id == m.Self.ID { // the quorum also knows whether the metadata can be stored
			own, disk.Condition, disk.Reason = ailment, ailment.Condition, ailment.Reason
		} else if kind, ails := kindOfCondition[ailment.Condition]; ails {
			if report.Others == nil {
				report.Others = map[int32]Problem{}
			}
			report.Others[id] = newProblem(kind, ailment.Reason)
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	image, now := m.Image(), time.Now()
	report.Problems = slices.Concat(diskProblems(disk), w.standing(image, own.Withdrawn, now), w.afterRecovery(image),
		w.roles.of(image).problems, w.replicas.at(now).problems)
	if report.IsStale() { // other nodes may long have led what this one thinks it leads
		report.Problems = slices.DeleteFunc(report.Problems, func(p Problem) bool { return p.Kind == Uncommitted })
	}
	slices.SortFunc(report.Problems, func(a, b Problem) int { return slices.Index(Kinds, a.Kind) - slices.Index(Kinds, b.Kind) })
	return report
}

// standing returns what is wrong with the node's place in its cluster. It needs mu.
func (w *Watch) standing(image *metadata.Image, withdrawn bool, now time.Time) (problems []Problem) {
	m := w.member
	if cause := context.Cause(m.Quorum.Halted()); cause != nil {
		problems = append(problems, newProblem(MetadataFailed, cause.Error()))
	}
	index, asked := m.Quorum.Confirmed()
	if reason := w.contact.whyStale(image.Index, index, asked, now, m.Settings.Cluster.Session); reason != "" {
		if withdrawn {
			reason = "this follows from its withdrawal, during which it does not listen to the controller"
		} else if !asked.IsZero() && now.Sub(asked) >= quorum.LongWait {
			reason += "; " + quorum.RecoveryHint
		}
		problems = append(problems, newProblem(NoController, reason))
	}
	switch {
	case withdrawn:
		problems = append(problems, newProblem(Fenced, "it has withdrawn until its disk has been well for a while"))
	case !image.Serves(m.Self.ID):
		problems = append(problems, newProblem(Fenced, "the controller counts it as down, so it leads nothing"))
	}
	return problems
}

// contact follows whether a node's metadata keeps up with the controller's.
type contact struct {
	// A node is always a moment behind a busy controller. So it is judged by how long it takes to
	// reach one index, awaited, and not by whether it has the latest.
	awaited uint64
	since   time.Time
}

// whyStale returns "" for a node that has applied the metadata up to an index, if a controller has
// lately confirmed that. It allows a session, so that an ordinary election is no problem.
func (c *contact) whyStale(applied, confirmed uint64, asked, now time.Time, session time.Duration) string {
	if applied >= c.awaited {
		c.awaited, c.since = confirmed, now
	}
	switch {
	case asked.IsZero():
		return "out of touch with a majority of the voters"
	case now.Sub(asked) >= session:
		return fmt.Sprintf("out of touch with a majority of the voters for %v", now.Sub(asked).Round(time.Second))
	case now.Sub(c.since) >= 2*session:
		return fmt.Sprintf("behind the controller's metadata for %v", now.Sub(c.since).Round(time.Second))
	}
	return ""
}

// InSync reports whether each of the node's replicas is in the ISR, which a rolling restart waits for.
func (w *Watch) InSync() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.roles.of(w.member.Image()).outOfSync[w.member.Self.ID]
}

// LongestUnstable returns for how long an open transaction has held read_committed consumers
// back from a record of a partition that is led here, as far as this run has seen.
func (w *Watch) LongestUnstable() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.replicas.at(time.Now()).longestUnstable
}
