package health

import (
	"context"
	"log/slog"
	"time"
)

const (
	// settleTime is how long a problem must be there, or be gone, before the log says so. A
	// failover thus stays quiet, and a problem that comes and goes is logged as one.
	settleTime = 3 * time.Second
	// reminderInterval is how often the log repeats a problem that lasts.
	reminderInterval = 5 * time.Minute
)

// A Log logs each problem when it begins, seldom while it lasts, and when it ends. It outlives a
// [Watch], since a broker ends some problems by starting anew. The zero value is ready for use.
type Log struct {
	logger   *slog.Logger
	episodes map[Kind]*episode
}

// An episode is one problem, from when it was first seen.
type episode struct {
	began, lastSeen time.Time
	logged          time.Time // zero until it has settled
}

func (l *Log) note(report Report, now time.Time) {
	for _, kind := range Kinds {
		if problem, found := report.Find(kind); found {
			l.noteThere(problem, now)
		} else {
			l.noteGone(kind, now)
		}
	}
}

func (l *Log) noteThere(p Problem, now time.Time) {
	if l.episodes == nil {
		l.episodes = map[Kind]*episode{}
	}
	e := l.episodes[p.Kind]
	if e == nil {
		e = &episode{began: now}
		l.episodes[p.Kind] = e
	}
	e.lastSeen = now
	level := slog.LevelError
	if p.Kind == DiskLow || p.Kind == DiskSlow || p.Kind == CleaningPaused { // no client fails yet
		level = slog.LevelWarn
	}
	switch {
	case e.logged.IsZero() && now.Sub(e.began) >= settleTime:
		e.logged = now
		if !isOfDiskCondition(p.Kind) && p.Kind != DiskLow { // package diskwatch has logged those
			l.logger.Log(context.Background(), level, "a problem has begun", "problem", string(p.Kind), "detail", p.Detail)
		}
	case !e.logged.IsZero() && now.Sub(e.logged) >= reminderInterval:
		e.logged = now
		l.logger.Log(context.Background(), level, "a problem goes on", "problem", string(p.Kind), "detail", p.Detail, "for", now.Sub(e.began).Round(time.Second))
	}
}

func (l *Log) noteGone(kind Kind, now time.Time) {
	switch e := l.episodes[kind]; {
	case e == nil:
	case e.logged.IsZero():
		delete(l.episodes, kind)
	case now.Sub(e.lastSeen) >= settleTime:
		delete(l.episodes, kind)
		if !isOfDiskCondition(kind) {
			// It is a warning, so that a log which has the beginning has the end too.
			l.logger.Warn("a problem has ended", "problem", string(kind), "after", e.lastSeen.Sub(e.began).Round(time.Second))
		}
	}
}

// isOfDiskCondition reports whether package diskwatch logs both the beginning and the end.
func isOfDiskCondition(kind Kind) bool {
	return kind == DiskFull || kind == DiskStalled || kind == DiskFailing
}
