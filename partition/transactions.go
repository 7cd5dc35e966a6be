package partition

import (
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// Aborted returns the aborted transactions that may have records from the offset
// from up to until, in the order of their markers. One that is still open is not
// among them, so until should not pass the oldest of those.
//
// Compaction forgets a transaction along with its records, while a range from
// [Log.ReadBatches] keeps those. So in a compacted log call Aborted first, or get
// both at once with [Checks.Aborted].
func (l *Log) Aborted(from, until int64) (found []segment.Aborted, err error) {
	err = l.read(func(v view) (err error) {
		found, err = l.abortedIn(&v, from, until)
		return err
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

func (l *Log) abortedIn(v *view, from, until int64) (found []segment.Aborted, err error) {
	for p := range v.parts(from) {
		summary, _ := v.extent(p)
		if summary.Aborts > 0 {
			if complete, err := l.collectAborted(v, p, from, until, &found); complete || err != nil {
				return found, err
			}
		}
		if summary.Next >= until && (summary.OpenSince < 0 || summary.OpenSince >= until) {
			break
		}
	}
	return found, nil
}

// collectAborted reports whether every transaction below until is known to have ended.
func (l *Log) collectAborted(v *view, p *part, from, until int64, found *[]segment.Aborted) (complete bool, err error) {
	batches, err := l.openPass(v, p)
	if err != nil {
		return false, err
	}
	defer batches.close()
	for aborted := range batches.indexes.Aborts.From(from) {
		if aborted.FirstOffset < until {
			*found = append(*found, aborted)
		}
		if aborted.LastStableOffset >= until {
			return true, nil
		}
	}
	return false, nil
}

// aborts tells which of a run of batches, met in order, were aborted.
type aborts struct {
	log        *Log
	until      int64
	byProducer map[int64][]segment.Aborted // nil until a batch needs it
}

func (a *aborts) hold(batch record.Batch) (bool, error) {
	if a.byProducer == nil {
		all, err := a.log.Aborted(batch.BaseOffset(), a.until)
		if err != nil {
			return false, err
		}
		a.byProducer = map[int64][]segment.Aborted{}
		for _, aborted := range all {
			a.byProducer[aborted.ProducerID] = append(a.byProducer[aborted.ProducerID], aborted)
		}
	}
	id := batch.Producer().ID
	for len(a.byProducer[id]) > 0 && a.byProducer[id][0].LastOffset < batch.BaseOffset() {
		a.byProducer[id] = a.byProducer[id][1:]
	}
	return len(a.byProducer[id]) > 0 && a.byProducer[id][0].FirstOffset <= batch.BaseOffset(), nil
}
