package inspect

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// A journalError means that a journal which a log may need could not be read.
type journalError struct{ error }

func (e journalError) Unwrap() error { return e.error }

// DependsOnJournal reports whether the log's directory by itself may lack acknowledged records.
func (l *Log) DependsOnJournal() bool { return l.mark.DependsOnJournal() }

// takeOwed lays the journal's bytes over the last segment.
func (l *Log) takeOwed(layout *manifest.Layout, owed journal.Owed) {
	if len(l.segments) == 0 {
		return
	}
	p := l.segments[len(l.segments)-1]
	if p.info == nil {
		return
	}
	p.owed, p.size, p.durable = owed, owed.Size(p.size), owed.DurableSize(layout)
	// The batches may end before the file does. A reader then meets a bad batch below p.durable.
	atMost := segment.Summary{Base: p.base, Size: p.size + int64(len(p.kept)), Next: -1}
	if atMost.Size == p.stored.Size {
		atMost.Next = p.stored.Next
	}
	if l.damageIn(p) == nil {
		l.checkReach(layout, owed, atMost)
	}
}

func (l *Log) checkReach(layout *manifest.Layout, owed journal.Owed, tail segment.Summary) {
	if fault, short := asFault(owed.Check(layout, tail)); short {
		l.damage = append(l.damage, fault)
	}
}

// RefuseSetsOwn fails for a path that a Set keeps beside its logs, and says what to give instead.
func RefuseSetsOwn(path string) error {
	switch {
	case isRemoved(path):
		return fmt.Errorf("%s is what is left of a removed log, which its Set deletes when it is next opened; its .log files can be read one by one", path)
	case journal.OwnsName(filepath.Base(path)):
		if _, err := statRegular(path); err == nil {
			return fmt.Errorf("%s is no log, but part of the journal of the logs beside it; give one of those, which is read together with it", path)
		}
	}
	return nil
}

func isRemoved(dir string) bool {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	return strings.HasPrefix(filepath.Base(dir), manifest.RemovedPrefix)
}
